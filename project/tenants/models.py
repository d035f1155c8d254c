import uuid

from django.db import models


class Tenant(models.Model):
    class Status(models.TextChoices):
        REQUESTED = "requested"
        PROVISIONING = "provisioning"
        ACTIVE = "active"
        FAILED = "failed"

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    domain = models.CharField(max_length=253)
    status = models.CharField(max_length=16, choices=Status, default=Status.REQUESTED, editable=False)
    failure_message = models.CharField(max_length=500, blank=True, editable=False)

    def __str__(self) -> str:
        return self.domain
