"""What workers tell each other and the site. Times are Unix times on the database's clock."""

from __future__ import annotations

from django.db import models

from flows.db import clock
from flows.db.primary import PrimaryQuerySet


class Place(models.Model):
    """A shift's right to run."""

    class State(models.TextChoices):
        QUEUED = "queued"
        #: Running, and about to see any new work.
        ATTENTIVE = "attentive"
        #: Running, but inside a slow call.
        BUSY = "busy"

    nonce = models.CharField(max_length=32, unique=True)
    state = models.CharField(max_length=10, choices=State)
    expires = models.FloatField()

    objects = PrimaryQuerySet.as_manager()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"{self.state} shift {self.pk}"


class Heartbeat(models.Model):
    """One row: when any worker was last seen."""

    at = models.FloatField()

    objects = PrimaryQuerySet.as_manager()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return str(clock.moment(self.at))

    @staticmethod
    def beat() -> None:
        Heartbeat.objects.bulk_create(
            [Heartbeat(pk=1, at=clock.now())], update_conflicts=True, update_fields=["at"], unique_fields=["id"]
        )
