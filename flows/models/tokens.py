"""Live work: a narrow table with one row for each path of each instance."""

from __future__ import annotations

from datetime import datetime
from typing import cast

from django.db import models
from django.utils.translation import gettext_lazy as _

from flows import conf
from flows.db import clock, routines
from flows.db.primary import PrimaryQuerySet
from flows.models.fields import name_field
from flows.models.instances import ProcessInstance
from flows.state import DataKey, Report, TokenData, TokenState

_QUEUED = ~models.Q(queue="")
#: A token that has failed and will be tried again. After a RetryAfter it may have spent no attempt.
FAILING = (models.Q(attempts_used__gt=0) & ~models.Q(state="stalled")) | models.Q(state="retrying")
_HAS_SLOT = ~models.Q(allowance="") & ~models.Q(state="limited")


class TokenQuerySet(PrimaryQuerySet["Token"]):
    def in_queue(self, queue: str) -> TokenQuerySet:
        """With "", those that are in no queue. Each of the two kinds comes in the order of an index of its own."""
        if not queue:
            return self.filter(queue="").order_by("due")
        return self.filter(_QUEUED, queue=queue).order_by("-priority", "due")

    def holding_slots(self) -> TokenQuerySet:
        return self.filter(_HAS_SLOT)

    def overdue(self, at: float | None = None) -> TokenQuerySet:
        """The tokens that have been due, or blocked by a locked record, for longer than OVERDUE_AFTER."""
        limit = _overdue_before(at)
        late = models.Q(queue="", due__lt=limit) | models.Q(_QUEUED, due__lt=limit)
        return self.filter(late | models.Q(blocked_since__lt=limit))

    def unfetched(self, at: float | None = None) -> TokenQuerySet:
        """The external tasks that have been on offer for longer than OVERDUE_AFTER."""
        return self.filter(state=TokenState.OFFERED, since__lt=_overdue_before(at)).exclude(topic="")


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
    #: A random value that is new with each attempt. Only the worker that has it can store a report.
    claim = models.CharField(max_length=32, blank=True, default="")
    report: Report | None = models.JSONField(null=True)  # type: ignore[assignment]
    #: Failed attempts on this visit, and how many of them came after an operator's last retry.
    attempts = models.IntegerField(default=0)
    attempts_used = models.IntegerField(default=0, db_column="spent")
    #: Counted against STEP_LIMIT, to stop an endless loop.
    steps_since_wait = models.IntegerField(default=1, db_column="moves")
    #: The latest failure on this visit.
    code = models.BigIntegerField(null=True)
    message = models.TextField(blank=True, default="")
    topic = name_field(blank=True, default="")
    breaker = name_field(blank=True, default="")
    #: At a wait for a message, the address of that message.
    awaits = models.CharField(max_length=32, null=True)  # noqa: DJ001
    #: The queue that a due token waits in: see `state.queue_name`. Blank for any other.
    queue = models.TextField(blank=True, default="", db_default="")
    #: Its instance's, for the queues' index.
    priority = models.IntegerField(default=0, db_default=0)
    #: When an open breaker first held it on this visit.
    held_since = models.FloatField(null=True)
    #: The allowance that a limited token waits for. In any other state, the one in which it has a slot.
    allowance = models.TextField(blank=True, default="", db_default="")
    #: When it first waited for a limit on this visit, which is its place among those of its priority.
    limited_since = models.FloatField(null=True)
    #: When a locked row first kept it from taking its step.
    blocked_since = models.FloatField(null=True)
    data: TokenData = models.JSONField(default=dict)  # type: ignore[assignment]

    objects = TokenQuerySet.as_manager()

    class Meta:
        base_manager_name = "objects"
        default_permissions = ()
        indexes = [
            models.Index(fields=["due"], condition=models.Q(due__isnull=False, queue=""), name="flows_token_due"),
            models.Index(fields=["queue", "-priority", "due"], condition=_QUEUED, name="flows_token_queue"),
            models.Index(
                fields=["blocked_since"], condition=models.Q(blocked_since__isnull=False), name="flows_token_blocked"
            ),
            models.Index(fields=["topic", "state", "since"], condition=~models.Q(topic=""), name="flows_token_topic"),
            models.Index(fields=["since"], condition=models.Q(state="offered"), name="flows_token_offered"),
            models.Index(fields=["-priority", "since"], condition=models.Q(state="offered"), name="flows_token_urgent"),
            models.Index(
                fields=["topic", "-priority", "since"],
                condition=models.Q(state="offered"),
                name="flows_token_topic_urgent",
            ),
            models.Index(fields=["id"], condition=models.Q(state="paused"), name="flows_token_paused"),
            models.Index(fields=["id"], condition=models.Q(state="behind"), name="flows_token_behind"),
            models.Index(fields=["id"], condition=FAILING, name="flows_token_failing"),
            models.Index(fields=["allowance", "state"], condition=_HAS_SLOT, name="flows_token_slot"),
            models.Index(
                fields=["allowance", "-priority", "limited_since", "id"],
                condition=models.Q(state="limited"),
                name="flows_token_limited",
            ),
            models.Index(fields=["breaker", "since"], condition=models.Q(state="held"), name="flows_token_held"),
            models.Index(
                fields=["awaits", "since", "id"], condition=models.Q(awaits__isnull=False), name="flows_token_awaits"
            ),
        ]
        constraints = [routines.REPORT, routines.START]

    def __str__(self) -> str:
        return f"{self.step} ({self.state})"

    def forget(self, *keys: DataKey) -> None:
        """Drop these keys from `data`."""
        self.data = cast(TokenData, {key: value for key, value in self.data.items() if key not in keys})

    def keep(self, data: TokenData) -> None:
        """Add these keys to `data`."""
        self.data = self.data | data

    @property
    def due_at(self) -> datetime | None:
        return None if self.due is None else clock.moment(self.due)

    @property
    def since_at(self) -> datetime:
        return clock.moment(self.since)
