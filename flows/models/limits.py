"""What limits keep between calls. An allowance itself has no row: it is a name, made by `rules.allowance_of`."""

from __future__ import annotations

from django.db import models

from flows.db.primary import PrimaryQuerySet


class Usage(models.Model):
    """Something that takes room in an allowance for a time."""

    class Kind(models.TextChoices):
        #: A call that counts against the rate.
        CALL = "call"
        #: A call that still runs, though its token is gone. It counts against `atOnce`.
        ORPHAN = "orphan"
        #: A `RetryAfter`, which leaves no room at all.
        HOLD = "hold"

    allowance = models.TextField()
    kind = models.CharField(max_length=6, choices=Kind)
    #: The claim of the attempt that may yet bring `until` forward.
    claim = models.CharField(max_length=32, blank=True, default="")
    #: A Unix time on the database's clock.
    until = models.FloatField()

    objects = PrimaryQuerySet.as_manager()

    class Meta:
        default_permissions = ()
        indexes = [
            models.Index(fields=["allowance", "until"], name="flows_usage_allowance"),
            models.Index(fields=["claim"], name="flows_usage_claim"),
            models.Index(fields=["until"], condition=models.Q(kind="hold"), name="flows_usage_hold"),
        ]

    def __str__(self) -> str:
        return f"{self.kind} in {self.allowance}"


class Recount(models.Model):
    """Asks a worker to count an allowance's room. Asking only inserts a row, so it never waits for a lock."""

    allowance = models.TextField()
    due = models.FloatField()
    #: The limit's settings, if `due` was worked out from them.
    rule = models.TextField(blank=True, default="")

    objects = PrimaryQuerySet.as_manager()

    class Meta:
        default_permissions = ()
        indexes = [
            models.Index(fields=["due"], name="flows_recount_due"),
            models.Index(fields=["allowance"], name="flows_recount_allowance"),
        ]

    def __str__(self) -> str:
        return self.allowance
