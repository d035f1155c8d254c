import uuid

from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Tenant",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, editable=False, primary_key=True, serialize=False)),
                ("domain", models.CharField(max_length=253)),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("requested", "Requested"),
                            ("provisioning", "Provisioning"),
                            ("active", "Active"),
                            ("failed", "Failed"),
                        ],
                        default="requested",
                        editable=False,
                        max_length=16,
                    ),
                ),
                ("failure_message", models.CharField(blank=True, editable=False, max_length=500)),
            ],
        ),
    ]
