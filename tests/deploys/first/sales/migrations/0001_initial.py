from django.db import migrations, models


def model(name, **fields):
    return migrations.CreateModel(name, [("id", models.BigAutoField(primary_key=True)), *fields.items()])


class Migration(migrations.Migration):
    operations = [
        model("Order", total=models.IntegerField(default=10)),
        model("Payment", order=models.ForeignKey("sales.Order", models.CASCADE)),
        model("Ticket"),
        model("Parcel", label=models.TextField(default="")),
        model("Entry", step=models.TextField(), key=models.BigIntegerField(), memo=models.TextField(default="")),
    ]
