from django.db import models


class PurchaseOrder(models.Model):
    class Status(models.TextChoices):
        IN_REVIEW = "in_review"
        APPROVED = "approved"
        REJECTED = "rejected"
        ORDERED = "ordered"

    item = models.CharField(max_length=100)
    amount = models.DecimalField(max_digits=10, decimal_places=2)
    supplier_email = models.EmailField()
    cost_centre = models.CharField(max_length=20, blank=True)
    terms = models.CharField(max_length=100, blank=True)
    status = models.CharField(max_length=16, choices=Status, default=Status.IN_REVIEW, editable=False)

    def __str__(self) -> str:
        return f"Order {self.pk}"
