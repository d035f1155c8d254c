from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("flows", "0008_limits"),
    ]

    operations = [
        migrations.CreateModel(
            name="Rename",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("model", models.CharField(blank=True, default="", max_length=200)),
                ("old", models.CharField(max_length=200)),
                ("new", models.CharField(max_length=200)),
                ("last_definition", models.BigIntegerField()),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.AddIndex(
            model_name="message",
            index=models.Index(
                condition=models.Q(("kind", "start")), fields=["key", "process"], name="flows_message_start"
            ),
        ),
    ]
