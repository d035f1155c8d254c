from django.db import models


class Invoice(models.Model):
    status = models.CharField(max_length=16, default="draft")
    reference = models.CharField(max_length=32, default="")
    failure_message = models.TextField(default="")

    def __str__(self) -> str:
        return f"Invoice {self.pk}"
