"""The lines of `oneAtATime`."""

from __future__ import annotations

from django.db import models

from flows.db.primary import PrimaryQuerySet
from flows.models.instances import ProcessInstance


class Ticket(models.Model):
    """An instance's place in a line, from its start until its last token is gone. Instances' ids give the order."""

    instance = models.OneToOneField(ProcessInstance, models.CASCADE, db_constraint=False, related_name="+")
    #: The digest of the process's name and the value.
    line = models.CharField(max_length=32)
    #: When its turn began, as a Unix time.
    served = models.FloatField(null=True)
    #: On the first in line, how many seconds the turn before it took.
    pace = models.FloatField(null=True)

    objects = PrimaryQuerySet.as_manager()

    class Meta:
        default_permissions = ()
        indexes = [models.Index(fields=["line", "instance"], name="flows_ticket_line")]
        constraints = [
            models.UniqueConstraint(
                fields=["line"], condition=models.Q(served__isnull=False), name="flows_ticket_served"
            )
        ]

    def __str__(self) -> str:
        return f"ticket of #{self.instance_id}"
