"""Live work: a narrow table with one row for each path of each instance."""

from __future__ import annotations

import os
from datetime import datetime

from django.db import models
from django.utils.translation import gettext_lazy as _

from flows import conf
from flows.models import clock, routines
from flows.models.base import PrimaryQuerySet, name_field
from flows.models.instances import ProcessInstance


def nonce() -> str:
    return os.urandom(16).hex()


class TokenState(models.TextChoices):
    READY = "ready", _("ready")
    #: Claimed for an attempt, until `due`.
    RUNNING = "running", _("running")
    #: The attempt has ended, and `report` says how.
    REPORTED = "reported", _("call ended")
    RETRYING = "retrying", _("retrying")
    #: For a timer, an event, a person or its branches.
    WAITING = "waiting", _("waiting")
    OFFERED = "offered", _("waiting for an external worker")
    HELD = "held", _("held by a breaker")
    PAUSED = "paused", _("paused")
    STALLED = "stalled", _("stalled")
    #: Not a path but a messenger: the event that its step waits for has happened. The next batch takes it in.
    EVENT = "event", _("event received")


class TokenQuerySet(PrimaryQuerySet["Token"]):
    def paths(self) -> TokenQuerySet:
        """Where instances stand: every token but the messengers."""
        return self.exclude(state=TokenState.EVENT)

    def overdue(self, at: float | None = None) -> TokenQuerySet:
        """Work that a worker should have done by now, or that a locked record has kept it from."""
        limit = _overdue_before(at)
        return self.filter(models.Q(due__lt=limit) | models.Q(blocked_since__lt=limit))

    def unfetched(self, at: float | None = None) -> TokenQuerySet:
        """External work that no worker has come for."""
        return self.filter(state=TokenState.OFFERED, since__lt=_overdue_before(at)).exclude(topic="")

    def earliest_due(self) -> float | None:
        earliest: float | None = self.filter(due__isnull=False).aggregate(due=models.Min("due"))["due"]
        return earliest


def _overdue_before(at: float | None) -> float:
    return (clock.now() if at is None else at) - conf.seconds(conf.setting("OVERDUE_AFTER"))


class Token(models.Model):
    """One path's position. Its times are Unix times on the database's clock."""

    State = TokenState

    instance = models.ForeignKey(ProcessInstance, models.CASCADE, db_constraint=False, related_name="tokens")
    step = name_field(verbose_name=_("step"))
    state = models.CharField(_("state"), max_length=10, choices=TokenState, default=TokenState.READY.value)
    #: When a worker must look next: the next attempt, the timer, or the end of the lease.
    due = models.FloatField(null=True)
    #: When it entered its state.
    since = models.FloatField()
    #: New each time a step is reached. It is the idempotency key, and ties tasks and incidents to the token.
    visit = models.CharField(max_length=32, default="")
    #: The visit of the `parallel` step that waits for this path.
    fork = models.CharField(max_length=32, blank=True, default="")
    claim = models.CharField(max_length=32, blank=True, default="")
    report = models.JSONField(null=True)
    #: Failed attempts on this visit, and how many of them came after an operator's last retry.
    attempts = models.IntegerField(default=0)
    spent = models.IntegerField(default=0)
    #: Steps taken since the path last waited.
    moves = models.IntegerField(default=1)
    #: The latest failure on this visit.
    code = models.BigIntegerField(null=True)
    message = models.TextField(blank=True, default="")
    topic = name_field(blank=True, default="")
    breaker = name_field(blank=True, default="")
    held_since = models.FloatField(null=True)
    blocked_since = models.FloatField(null=True)
    #: What the step keeps for this visit, and under "error" the failure that routed the path.
    data = models.JSONField(default=dict)

    objects = TokenQuerySet.as_manager()

    class Meta:
        base_manager_name = "objects"
        default_permissions = ()
        indexes = [
            models.Index(fields=["due"], condition=models.Q(due__isnull=False), name="flows_token_due"),
            models.Index(
                fields=["blocked_since"], condition=models.Q(blocked_since__isnull=False), name="flows_token_blocked"
            ),
            models.Index(fields=["topic", "state", "since"], condition=~models.Q(topic=""), name="flows_token_topic"),
            models.Index(fields=["since"], condition=models.Q(state="offered"), name="flows_token_offered"),
            models.Index(fields=["id"], condition=models.Q(state="paused"), name="flows_token_paused"),
            models.Index(
                fields=["id"], condition=models.Q(spent__gt=0) & ~models.Q(state="stalled"), name="flows_token_failing"
            ),
            models.Index(fields=["breaker", "since"], condition=models.Q(state="held"), name="flows_token_held"),
        ]
        constraints = [routines.REPORT, routines.START]

    def __str__(self) -> str:
        return f"{self.step} ({self.state})"

    def forget(self, *keys: str) -> None:
        """`data` is replaced and never edited, so that a batch can see that it has changed."""
        self.data = {key: value for key, value in self.data.items() if key not in keys}

    @property
    def due_at(self) -> datetime | None:
        return None if self.due is None else clock.moment(self.due)

    @property
    def since_at(self) -> datetime:
        return clock.moment(self.since)
