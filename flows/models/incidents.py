"""Incidents: the failures after which a step was not retried again."""

from __future__ import annotations

import re
from dataclasses import dataclass
from datetime import datetime

from django.db import models
from django.utils.translation import gettext_lazy as _

from flows.db.primary import PrimaryQuerySet
from flows.models.fields import name_field
from flows.models.graphs import digest_of
from flows.models.instances import ProcessInstance

_WORD = re.compile(r"[^\s'\"(),;<>\[\]{}=]+")
_ID_OR_ADDRESS = re.compile(r"[\d@]")
_STATUS = re.compile(r"\d{1,3}:?")
_BEFORE_STATUS = re.compile(r"(errno|http|http error|status|code|:) ?[(=]?$", re.IGNORECASE)
_CAUSE_LENGTH = 300


def cause_of(message: str) -> str:
    """Return the message without its ids and addresses. A status or an errno stays, as it tells causes apart."""

    def generalise(word: re.Match[str]) -> str:
        text = word[0]
        if not _ID_OR_ADDRESS.search(text) or (word.start() == 0 and text.endswith(":")):
            return text
        before = message[max(word.start() - 12, 0) : word.start()]
        return text if _STATUS.fullmatch(text) and _BEFORE_STATUS.search(before) else "…"

    return _WORD.sub(generalise, message)[:_CAUSE_LENGTH]


def group_of(process: str, step: str, code: int, message: str) -> str:
    """Return the key that incidents with the same step, code and cause share."""
    return digest_of(repr((process, step, code, cause_of(message))))[:16]


class Resolution(models.TextChoices):
    ROUTED = "routed", _("routed")
    RETRIED = "retried", _("retried")
    RERUN = "rerun", _("routed, then run again")
    SKIPPED = "skipped", _("skipped")
    CANCELLED = "cancelled", _("cancelled")


@dataclass(frozen=True, kw_only=True)
class Group:
    """Incidents of one step whose messages differ only in ids and addresses."""

    key: str
    count: int
    since: datetime
    example: Incident


class IncidentQuerySet(PrimaryQuerySet["Incident"]):
    def open(self) -> IncidentQuerySet:
        return self.filter(resolved_at__isnull=True)

    def groups(self, limit: int = 100) -> list[Group]:
        """The largest groups by cause."""
        totals = self.values_list("group").annotate(
            size=models.Count("id"), since=models.Min("opened_at"), newest=models.Max("id")
        )
        largest = list(totals.order_by("-size", "group")[:limit])
        examples = Incident.objects.defer("traceback").in_bulk([newest for *_rest, newest in largest])
        return [
            Group(key=key, count=size, since=since, example=examples[newest])
            for key, size, since, newest in largest
            if newest in examples
        ]


class Incident(models.Model):
    """A step's last failure: open where nothing handled it, and closed as routed where something did."""

    Resolution = Resolution

    instance = models.ForeignKey(
        ProcessInstance, models.CASCADE, db_constraint=False, related_name="incidents", verbose_name=_("instance")
    )
    process = name_field(verbose_name=_("process"))
    step = name_field(verbose_name=_("step"))
    visit = models.CharField(max_length=32, editable=False)
    code = models.BigIntegerField(_("code"))
    message = models.TextField(_("message"))
    group = models.CharField(_("group"), max_length=16)
    traceback = models.TextField(_("traceback"), blank=True, default="")
    attempts = models.IntegerField(_("attempts"), default=0)
    opened_at = models.DateTimeField(_("opened"))
    resolved_at = models.DateTimeField(_("resolved"), null=True, blank=True)
    resolution = models.CharField(_("resolution"), max_length=10, choices=Resolution, blank=True, default="")
    resolved_by = models.TextField(_("resolved by"), blank=True, default="")

    objects = IncidentQuerySet.as_manager()

    class Meta:
        base_manager_name = "objects"
        verbose_name = _("incident")
        verbose_name_plural = _("incidents")
        default_permissions = ("view",)
        permissions = [
            ("view_traceback", "Can read an incident's traceback"),
            ("retry_incident", "Can retry a failed step"),
            ("skip_incident", "Can skip a failed step"),
            ("route_incident", "Can send a failed step down its error route"),
        ]
        indexes = [
            models.Index(
                fields=["group", "id", "opened_at", "process"],
                condition=models.Q(resolved_at=None),
                name="flows_incident_open",
            ),
            models.Index(
                fields=["resolved_at", "group", "id", "opened_at", "process"],
                condition=models.Q(resolution="routed"),
                name="flows_incident_routed",
            ),
        ]

    def __str__(self) -> str:
        return f"{self.process} #{self.instance_id} at {self.step}"

    @property
    def cause(self) -> str:
        return cause_of(self.message)
