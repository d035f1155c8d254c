"""What happened: to each instance in its history, and to all of them in the attempt statistics."""

from __future__ import annotations

from django.db import models
from django.utils.translation import gettext_lazy as _

from flows.db.primary import PrimaryQuerySet
from flows.models.fields import name_field
from flows.models.instances import ProcessInstance

#: Upper bounds, in seconds, of the buckets that attempts' durations are counted in. One more holds the rest.
DURATION_BUCKETS = (0.01, 0.05, 0.1, 0.5, 1.0, 5.0, 30.0, 60.0, 300.0)


class Kind(models.TextChoices):
    STARTED = "started", _("started by hand")
    PASSED = "passed", _("passed")
    SUCCEEDED = "succeeded", _("attempt succeeded")
    FAILED = "failed", _("attempt failed")
    NOTED = "noted", _("note")
    STALLED = "stalled", _("stalled")
    COMPLETED = "completed", _("task completed")
    TIMED_OUT = "timed_out", _("timed out")
    EXPIRED = "expired", _("expired")
    CLAIMED = "claimed", _("task claimed")
    RELEASED = "released", _("task released")
    RETRIED = "retried", _("retry queued")
    SKIPPED = "skipped", _("skipped")
    ROUTED = "routed", _("sent down its error route")
    RERUN = "rerun", _("run again")
    MIGRATED = "migrated", _("migrated")
    CANCELLED = "cancelled", _("cancelled")


class HistoryEntry(models.Model):
    Kind = Kind

    instance = models.ForeignKey(ProcessInstance, models.CASCADE, db_constraint=False, related_name="history")
    at = models.DateTimeField(_("time"))
    kind = models.CharField(_("what"), max_length=10, choices=Kind)
    step = name_field(verbose_name=_("step"), blank=True, default="")
    #: If the path moved on: the kind of edge that it took, and the step that it went to (blank at a path's end).
    outlet = models.CharField(max_length=10, blank=True, default="")
    target = name_field(blank=True, default="")
    attempt = models.IntegerField(_("attempt"), null=True, blank=True)
    #: In seconds.
    duration = models.FloatField(_("duration"), null=True, blank=True)
    code = models.BigIntegerField(_("code"), null=True, blank=True)
    message = models.TextField(_("message"), blank=True, default="")
    actor = models.TextField(_("by"), blank=True, default="")

    objects = PrimaryQuerySet.as_manager()

    class Meta:
        base_manager_name = "objects"
        verbose_name = _("history entry")
        verbose_name_plural = _("history")
        default_permissions = ()
        ordering = ["id"]

    def __str__(self) -> str:
        return f"{self.step}: {self.kind}"


class AttemptStatistic(models.Model):
    """A count of attempts. Workers only insert rows, so they never wait for each other, and the sweep merges them."""

    process = name_field()
    step = name_field()
    #: "succeeded" or "failed".
    outcome = models.CharField(max_length=10)
    code = models.BigIntegerField(null=True)
    #: An index into DURATION_BUCKETS.
    bucket = models.SmallIntegerField()
    #: Hours since the Unix epoch; 0 once it is more than two days old.
    hour = models.IntegerField()
    count = models.BigIntegerField()
    seconds = models.FloatField()

    objects = PrimaryQuerySet.as_manager()

    class Meta:
        db_table = "flows_tally"
        default_permissions = ()

    def __str__(self) -> str:
        return f"{self.process}.{self.step}: {self.count} {self.outcome}"
