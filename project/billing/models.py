from django.db import models


class Customer(models.Model):
    name = models.CharField(max_length=100)
    email = models.EmailField()
    vat_number = models.CharField("VAT number", max_length=20, blank=True)
    credit_limit = models.DecimalField(max_digits=10, decimal_places=2, default=5000)

    def __str__(self) -> str:
        return self.name


class Invoice(models.Model):
    class Status(models.TextChoices):
        DRAFT = "draft"
        ON_HOLD = "on_hold"
        ISSUED = "issued"
        SENT = "sent"
        FAILED = "failed"

    customer = models.ForeignKey(Customer, models.PROTECT)
    total = models.DecimalField(max_digits=10, decimal_places=2)
    status = models.CharField(max_length=16, choices=Status, default=Status.DRAFT, editable=False)
    failure_message = models.CharField(max_length=500, blank=True, editable=False)
    failure_code = models.IntegerField(null=True, blank=True, editable=False)

    def __str__(self) -> str:
        return f"Invoice {self.pk}"
