"""Runs of a process."""

from __future__ import annotations

from typing import Any

from django.db import models
from django.utils.translation import gettext_lazy as _

from flows.db.primary import PrimaryQuerySet, rows_of
from flows.keys import key_of
from flows.language.graph import Process
from flows.models.definitions import ProcessDefinition
from flows.models.fields import name_field
from flows.registry import labels_of, registry
from flows.state import InstanceMemory

MASK = "********"


class State(models.TextChoices):
    RUNNING = "running", _("running")
    STALLED = "stalled", _("stalled")
    COMPLETED = "completed", _("completed")
    CANCELLED = "cancelled", _("cancelled")


class Activity(models.TextChoices):
    """An instance's state, with `running` split into running, retrying and waiting."""

    RUNNING = "running", _("running")
    RETRYING = "retrying", _("retrying")
    WAITING = "waiting", _("waiting")
    STALLED = "stalled", _("stalled")
    COMPLETED = "completed", _("completed")
    CANCELLED = "cancelled", _("cancelled")


LIVE = (State.RUNNING, State.STALLED)
_RUNNING = (Activity.RUNNING, Activity.RETRYING, Activity.WAITING)
#: The activities of the instances that can still have tokens.
UNFINISHED = (*_RUNNING, Activity.STALLED, Activity.CANCELLED)


class InstanceQuerySet(PrimaryQuerySet["ProcessInstance"]):
    def live(self) -> InstanceQuerySet:
        return self.filter(state__in=LIVE)

    def unfinished(self) -> InstanceQuerySet:
        """The live ones, and the cancelled ones that have yet to get through their undos or `abortOn` step."""
        # Naming the activities keeps the query away from the completed instances, which are nearly all.
        return self.filter(activity__in=UNFINISHED).with_token()

    def stalled_after_abort(self) -> InstanceQuerySet:
        """The cancelled instances that have stalled at an undo, or at their `abortOn` step."""
        incidents = self._related("incidents").open()
        return self.filter(activity=Activity.CANCELLED, pk__in=incidents.values("instance_id"))

    def with_activity(self, activity: str) -> InstanceQuerySet:
        """Filter by activity. `stalled` also matches a cancelled instance that stalled at its `abortOn` step."""
        found = self.filter(activity=activity)
        return found | self.stalled_after_abort() if activity == Activity.STALLED else found

    def in_state(self, state: str) -> InstanceQuerySet:
        """Like `with_activity`, but `running` also matches `retrying` and `waiting`, and `live` adds `stalled`."""
        if state == "live":
            return self.filter(activity__in=[*_RUNNING, Activity.STALLED])
        return self.filter(activity__in=_RUNNING) if state == State.RUNNING else self.with_activity(state)

    def with_business_key(self, key: str) -> InstanceQuerySet:
        """Filter by business key, in two parts: only a key that differs from the record's has its own index."""
        differs = ~models.Q(business_key=models.F("record_key"))
        return self.filter(models.Q(record_key=key, business_key=key) | (models.Q(business_key=key) & differs))

    def with_token(self, **lookups: Any) -> InstanceQuerySet:
        """Those with a path that matches: `step=` for where it is, or `code=` for its latest failure there."""
        return self.filter(pk__in=self._related("tokens").filter(**lookups).values("instance_id"))

    def for_record(self, record: models.Model) -> InstanceQuerySet:
        return self.filter(record_model__in=labels_of(type(record)), record_key=key_of(record))

    def _related(self, name: str) -> Any:
        model: Any = self.model._meta.get_field(name).related_model
        return model.objects.all()


class ProcessInstance(models.Model):
    State = State
    Activity = Activity

    # The engine's foreign keys have no constraint: checking one would lock the same definition for every start.
    definition = models.ForeignKey(
        ProcessDefinition,
        models.PROTECT,
        db_constraint=False,
        db_index=False,
        related_name="instances",
        verbose_name=_("definition"),
    )
    process = name_field(verbose_name=_("process"))
    state = models.CharField(_("state"), max_length=10, choices=State, default=State.RUNNING.value)
    activity = models.CharField(_("activity"), max_length=10, choices=Activity, default=Activity.RUNNING.value)
    record_model = models.CharField(_("model"), max_length=200, blank=True, default="")
    record_key = models.TextField(_("record key"), blank=True, default="")
    business_key = models.TextField(_("business key"), blank=True, default="")
    #: Higher goes first.
    priority = models.IntegerField(_("priority"), default=0, db_default=0)
    #: Secrets included: show `visible_vars` instead.
    vars = models.JSONField(default=dict, editable=False)
    memory: InstanceMemory = models.JSONField(default=dict, editable=False)  # type: ignore[assignment]
    #: Seconds that `flows.testing.advance` has skipped. Timers subtract them from the dates that they read.
    skipped_seconds = models.FloatField(default=0, editable=False)
    started_at = models.DateTimeField(_("started"))
    ended_at = models.DateTimeField(_("ended"), null=True, blank=True)

    objects = InstanceQuerySet.as_manager()

    class Meta:
        base_manager_name = "objects"
        verbose_name = _("instance")
        verbose_name_plural = _("instances")
        default_permissions = ("view",)
        permissions = [
            ("start_processinstance", "Can start an instance"),
            ("cancel_processinstance", "Can cancel an instance"),
            ("rerun_processinstance", "Can run an ended instance again from its failed step"),
            ("migrate_processinstance", "Can move an instance to a newer version"),
            ("monitor_processinstance", "Can read health and metrics"),
            ("work_processinstance", "Can work as an external worker"),
        ]
        indexes = [
            models.Index(fields=["record_key", "record_model"], name="flows_instance_record"),
            models.Index(fields=["activity", "process", "definition"], name="flows_instance_activity"),
            models.Index(
                fields=["business_key"],
                condition=~models.Q(business_key=models.F("record_key")),
                name="flows_instance_business_key",
            ),
        ]

    def __str__(self) -> str:
        return f"{self.process} #{self.pk}"

    @property
    def graph(self) -> Process:
        return self.definition.graph

    @property
    def is_live(self) -> bool:
        return self.state in LIVE

    @property
    def record(self) -> models.Model | None:
        """The record as it is stored now, if there is one."""
        registration = registry.models.get(self.record_model)
        return rows_of(registration.model).filter(pk=self.record_key).first() if registration else None

    @property
    def visible_vars(self) -> dict[str, Any]:
        declared = self.graph.vars
        return {name: MASK if declared.get(name, True) else value for name, value in self.vars.items()}


class Started(models.Model):
    """Records that a trigger has started a process for a record. It outlives pruning, so that it happens only once."""

    record_model = models.CharField(max_length=200)
    record_key = models.TextField()
    process = name_field()

    objects = PrimaryQuerySet.as_manager()

    class Meta:
        default_permissions = ()
        constraints = [
            models.UniqueConstraint(fields=["record_key", "record_model", "process"], name="flows_started_once")
        ]

    def __str__(self) -> str:
        return f"{self.process} for {self.record_model} {self.record_key}"


class StartRequest(models.Model):
    """A start that was asked for under an idempotency key."""

    key = models.CharField(max_length=32, unique=True)
    request = models.CharField(max_length=32)
    instance = models.ForeignKey(ProcessInstance, models.CASCADE, null=True, db_constraint=False, related_name="+")

    objects = PrimaryQuerySet.as_manager()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.key
