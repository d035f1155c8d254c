"""What the operations share."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from django.db.models import QuerySet

from errorcodes import assign_codes
from flows.engine import events, failures
from flows.engine.batch import Batch
from flows.engine.run import Run
from flows.exceptions import InvalidInput, NotFound, WrongState
from flows.models import Incident, ProcessInstance
from flows.models.base import atomic

#: One incident or instance, or any number of either.
Targets = Incident | ProcessInstance | Iterable[Incident | ProcessInstance]
#: Told how many more targets have been dealt with.
Progress = Callable[[int], object]

REASON_LENGTH = failures.MESSAGE_LENGTH
_CHUNK = 500


@dataclass
class Report:
    """`done` counts what was queued or changed, which is not yet what has succeeded."""

    done: int = 0
    #: How many were left alone, by reason.
    skipped: Counter[str] = field(default_factory=Counter)


@dataclass(frozen=True)
class Target:
    run: Run
    #: As it is stored now that its instance is locked, if the operation was asked of an incident.
    incident: Incident | None


def actor_of(by: Any) -> str:
    return "" if by is None else str(by.get_username() if hasattr(by, "get_username") else by)


def checked_reason(reason: str) -> str:
    if len(reason) > REASON_LENGTH:
        raise InvalidInput(f"A reason may be at most {REASON_LENGTH} characters long.")
    return failures.clean(reason)


@contextmanager
def batch_by(by: Any) -> Iterator[Batch]:
    """One operation's transaction. Codes are assigned outside it, to see what the commit raises too."""
    with assign_codes(), atomic():
        batch = Batch(actor=actor_of(by))
        yield batch
        events.dispatch(batch.save())


def for_each(targets: Targets, act: Callable[[Target], None], by: Any, progress: Progress | None) -> Report:
    """Act on each target, a few hundred to a transaction.

    `act` refuses with WrongState before it changes anything. That is raised for one target, and counted for many.
    """
    is_single = isinstance(targets, Incident | ProcessInstance)
    with assign_codes():
        pairs = _identify(targets)
    report = Report()
    for start in range(0, len(pairs), _CHUNK):
        chunk = pairs[start : start + _CHUNK]
        with batch_by(by) as batch:
            batch.lock({instance_id for instance_id, _ in chunk}, with_records=False)
            incidents = Incident.objects.only("step", "visit", "resolution").in_bulk([pk for _, pk in chunk if pk])
            for instance_id, incident_id in chunk:
                try:
                    if instance_id not in batch.runs or (incident_id and incident_id not in incidents):
                        raise NotFound("It no longer exists.")
                    act(Target(batch.runs[instance_id], incidents.get(incident_id)))
                    report.done += 1
                except (WrongState, NotFound) as refusal:
                    if is_single:
                        raise
                    report.skipped[refusal.message] += 1
        if progress:
            progress(len(chunk))
    return report


def _identify(targets: Targets) -> list[tuple[int, int | None]]:
    """Each target's instance, and its own id if it is an incident."""
    if isinstance(targets, QuerySet):
        rows = targets if targets.query.is_sliced else targets.order_by()
        if issubclass(targets.model, Incident):
            return sorted(set(rows.values_list("instance_id", "pk")))
        if issubclass(targets.model, ProcessInstance):
            return [(pk, None) for pk in sorted(set(rows.values_list("pk", flat=True)))]
    given = list(targets) if isinstance(targets, Iterable) else [targets]
    if strangers := [target for target in given if not isinstance(target, Incident | ProcessInstance)]:
        raise InvalidInput(f"Expected incidents or process instances, not a {type(strangers[0]).__name__}.")
    return list(dict.fromkeys((t.instance_id, t.pk) if isinstance(t, Incident) else (t.pk, None) for t in given))
