"""What holds work back: breakers, which open by themselves, and pauses, which an operator sets."""

from __future__ import annotations

from datetime import datetime

from django.db import models
from django.utils.translation import gettext_lazy as _

from flows.db import clock
from flows.db.primary import PrimaryQuerySet
from flows.models.fields import name_field


class Breaker(models.Model):
    """The state of one dependency. Its first failure makes the row, and calls write to it only while it is failing."""

    name = name_field(verbose_name=_("name"), unique=True)
    #: Failed attempts in a row, and the latest records that they came from.
    failures = models.IntegerField(_("failures in a row"), default=0)
    failed_records = models.JSONField(default=list, db_default=[])
    #: When it opened, and when the next probe may go. Unix times, both null while it is closed.
    opened = models.FloatField(null=True)
    probe_due = models.FloatField(null=True)
    #: Only a RetryAfter has opened it, so it closes at `probe_due`, with no probe.
    is_timed = models.BooleanField(default=False, db_default=False)
    #: The instance whose probe may be under way.
    prober = models.BigIntegerField(null=True, db_column="only_instance")
    probes = models.IntegerField(_("probes"), default=0)
    message = models.TextField(_("latest failure"), blank=True, default="")

    objects = PrimaryQuerySet.as_manager()

    class Meta:
        verbose_name = _("breaker")
        verbose_name_plural = _("breakers")
        default_permissions = ()

    def __str__(self) -> str:
        return self.name

    @property
    def is_open(self) -> bool:
        return self.opened is not None

    @property
    def opened_at(self) -> datetime | None:
        return None if self.opened is None else clock.moment(self.opened)

    @property
    def next_probe_at(self) -> datetime | None:
        return None if self.probe_due is None or self.is_timed else clock.moment(self.probe_due)

    @property
    def closes_at(self) -> datetime | None:
        return clock.moment(self.probe_due) if self.is_timed and self.probe_due else None


class Pause(models.Model):
    """A paused process, step of a process, or breaker."""

    process = name_field(verbose_name=_("process"), blank=True, default="")
    step = name_field(verbose_name=_("step"), blank=True, default="")
    breaker = name_field(verbose_name=_("breaker"), blank=True, default="")
    paused_at = models.DateTimeField(_("paused"))
    paused_by = models.TextField(_("paused by"), blank=True, default="")
    reason = models.TextField(_("reason"), blank=True, default="")

    objects = PrimaryQuerySet.as_manager()

    class Meta:
        verbose_name = _("pause")
        verbose_name_plural = _("pauses")
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["process", "step", "breaker"], name="flows_pause_once")]

    def __str__(self) -> str:
        if self.breaker:
            return f"breaker {self.breaker}"
        return f"step {self.step} of {self.process}" if self.step else f"process {self.process}"

    def covers(self, process: str, step: str, breaker: str | None) -> bool:
        if self.breaker:
            return self.breaker == breaker
        return self.process == process and self.step in ("", step)
