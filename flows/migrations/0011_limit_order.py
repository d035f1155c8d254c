from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("flows", "0010_priority"),
    ]

    operations = [
        migrations.RemoveIndex(
            model_name="token",
            name="flows_token_limited",
        ),
        migrations.AddIndex(
            model_name="token",
            index=models.Index(
                condition=models.Q(("state", "limited")),
                fields=["allowance", "-priority", "limited_since", "id"],
                name="flows_token_limited",
            ),
        ),
    ]
