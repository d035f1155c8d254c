"""Collects a batch's writes to history, incidents, tasks and statistics, and the signals to send on commit."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

from django.db import transaction
from django.db.models import QuerySet
from django.dispatch import Signal

from flows import signals
from flows.db import bulk, clock
from flows.db.primary import alias
from flows.models import AttemptStatistic, HistoryEntry, Incident, ProcessInstance, UserTask
from flows.models.history import DURATION_BUCKETS


class PendingWrites:
    def __init__(self, now: float, actor: str) -> None:
        self.moment = clock.moment(now)
        self.history: list[dict[str, Any]] = []
        self.incidents: list[dict[str, Any]] = []
        self.tasks: list[dict[str, Any]] = []
        self.withdrawn_visits: list[str] = []
        #: The new assignee or group of each open task, by the task's visit.
        self.reassigned: dict[str, dict[str, Any]] = {}
        #: By resolution, the instance and visit of each open incident to close.
        self.resolved: dict[str, list[tuple[int, str]]] = defaultdict(list)
        self.rerun_instances: list[int] = []
        #: By new step name, the instance and visit of each open incident or task that a migration has moved there.
        self.renamed: dict[str, list[tuple[int, str]]] = defaultdict(list)
        self._hour = int(now // 3600)
        self._actor = actor
        self._durations: dict[tuple[str, str, int | None, int], list[float]] = defaultdict(list)
        self._announcements: list[Callable[[], object]] = []

    def count_attempt(self, process: str, step: str, code: int | None, duration: float) -> None:
        """Add an attempt to the statistics. `code` is None for a success."""
        self._durations[process, step, code, bisect_left(DURATION_BUCKETS, duration)].append(duration)

    def announce(self, signal: Signal, sender: type[Any] = ProcessInstance, **named: Any) -> None:
        """Send the signal once the batch has committed."""
        if signal.receivers:
            self._announcements.append(partial(signal.send_robust, sender, **named))

    def write(self, writes: bulk.Writes) -> None:
        """Write all that was collected, together with what the batch has already put in `writes`."""
        writes.insert(HistoryEntry, self.history)
        writes.insert(UserTask, self.tasks)
        writes.insert(AttemptStatistic, self._statistics())
        writes.send()
        for pk, values in zip(bulk.insert(Incident, self.incidents), self.incidents, strict=True):
            if not values.get("resolved_at"):
                self.announce(signals.incident_opened, Incident, incident=Incident(pk=pk, **values))
        if self.withdrawn_visits:
            tasks = UserTask.objects.open().filter(visit__in=self.withdrawn_visits)
            tasks.update(state=UserTask.State.WITHDRAWN, closed_at=self.moment)
        for visit, assignment in self.reassigned.items():
            nobody = dict.fromkeys(("assignee_id", "group_id", "claimed_by_id"))
            UserTask.objects.filter(visit=visit).update(**nobody | assignment)
        for resolution, stalls in self.resolved.items():
            _open_incidents(stalls).update(resolved_at=self.moment, resolution=resolution, resolved_by=self._actor)
        for step, moved in self.renamed.items():
            _open_incidents(moved).update(step=step)
            UserTask.objects.filter(visit__in=[visit for _, visit in moved]).update(step=step)
        if self.rerun_instances:
            routed = Incident.objects.filter(
                instance_id__in=self.rerun_instances, resolution=Incident.Resolution.ROUTED
            )
            routed.update(resolution=Incident.Resolution.RERUN, resolved_by=self._actor)
        for announcement in self._announcements:
            transaction.on_commit(announcement, using=alias())

    def _statistics(self) -> list[dict[str, Any]]:
        return [
            {
                "process": process,
                "step": step,
                "outcome": "succeeded" if code is None else "failed",
                "code": code,
                "bucket": bucket,
                "hour": self._hour,
                "count": len(durations),
                "seconds": sum(durations),
            }
            for (process, step, code, bucket), durations in self._durations.items()
        ]


def _open_incidents(visits: list[tuple[int, str]]) -> QuerySet[Incident]:
    """Select the open incidents of these pairs of instance id and visit."""
    instances, nonces = zip(*visits, strict=True)
    # Not `open()`: the planner would then search the index of all open incidents for these few.
    return Incident.objects.filter(instance_id__in=bulk.among(instances), visit__in=nonces, resolution="")
