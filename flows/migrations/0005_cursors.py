from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("flows", "0004_events_as_messages"),
    ]

    operations = [
        migrations.CreateModel(
            name="Cursor",
            fields=[
                ("chore", models.CharField(max_length=50, primary_key=True, serialize=False)),
                ("after", models.BigIntegerField(default=0)),
            ],
            options={
                "default_permissions": (),
            },
        ),
    ]
