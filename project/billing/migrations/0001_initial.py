import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Customer",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=100)),
                ("email", models.EmailField(max_length=254)),
                ("vat_number", models.CharField(blank=True, max_length=20, verbose_name="VAT number")),
                ("credit_limit", models.DecimalField(decimal_places=2, default=5000, max_digits=10)),
            ],
        ),
        migrations.CreateModel(
            name="Invoice",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("total", models.DecimalField(decimal_places=2, max_digits=10)),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("draft", "Draft"),
                            ("on_hold", "On Hold"),
                            ("issued", "Issued"),
                            ("sent", "Sent"),
                            ("failed", "Failed"),
                        ],
                        default="draft",
                        editable=False,
                        max_length=16,
                    ),
                ),
                ("failure_message", models.CharField(blank=True, editable=False, max_length=500)),
                ("failure_code", models.IntegerField(blank=True, editable=False, null=True)),
                ("customer", models.ForeignKey(on_delete=django.db.models.deletion.PROTECT, to="billing.customer")),
            ],
        ),
    ]
