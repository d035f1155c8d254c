"""What the operations share."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from django.db.models import QuerySet

from errorcodes import assign_codes
from flows.db import bulk
from flows.db.primary import atomic
from flows.engine.batch import Batch
from flows.engine.calls import failures
from flows.engine.events.dispatching import dispatch
from flows.engine.run import Run
from flows.exceptions import InvalidInput, NotFound, WrongState
from flows.models import Incident, ProcessInstance, Token

#: An instance, one of its incidents, or one of its paths.
Subject = ProcessInstance | Incident | Token
Targets = Subject | Iterable[Subject]
#: Called after each chunk, with the number of targets in it.
Progress = Callable[[int], object]

REASON_LENGTH = failures.MESSAGE_LENGTH
_CHUNK = 500
_ADDRESS_COLUMNS: dict[type[Any], tuple[str, ...]] = {
    ProcessInstance: ("pk",),
    Token: ("instance_id", "visit"),
    Incident: ("instance_id", "visit", "pk"),
}


@dataclass
class Result:
    """What an operation on many targets did. `done` counts those queued or changed; a queued step may still fail."""

    done: int = 0
    #: How many were left alone, by reason.
    skipped: Counter[str] = field(default_factory=Counter)


@dataclass(frozen=True)
class Target:
    """One target of an operation, with its instance locked."""

    run: Run
    #: Whether the target incident is still open. None if the target is not an incident.
    is_open: bool | None
    #: The visit of the target token or incident. None if the target is a whole instance.
    visit: str | None


class _Address(NamedTuple):
    instance: int
    visit: str | None = None
    incident: int | None = None


def actor_of(by: Any) -> str:
    return "" if by is None else str(by.get_username() if hasattr(by, "get_username") else by)


def checked_reason(reason: str) -> str:
    if len(reason) > REASON_LENGTH:
        raise InvalidInput(f"A reason may be at most {REASON_LENGTH} characters long.")
    return failures.clean(reason)


@contextmanager
def batch_by(by: Any) -> Iterator[Batch]:
    """Give an operation a batch in a transaction, and save it. Errors get their codes, those of the commit included."""
    with assign_codes(), atomic():
        batch = Batch(actor=actor_of(by))
        yield batch
        dispatch(batch.save())


def for_each(targets: Targets, act: Callable[[Target], None], by: Any, progress: Progress | None) -> Result:
    """Act on each target, a few hundred to a transaction.

    `act` refuses with WrongState before it changes anything. That is raised for one target, and counted for many.
    """
    with assign_codes():
        addresses = _addresses(targets)
    result = Result()
    for start in range(0, len(addresses), _CHUNK):
        chunk = addresses[start : start + _CHUNK]
        with batch_by(by) as batch:
            batch.lock({address.instance for address in chunk}, with_records=False)
            named = Incident.objects.filter(pk__in=bulk.among(each.incident for each in chunk if each.incident))
            incidents: dict[int | None, bool] = {pk: not closed for pk, closed in named.values_list("pk", "resolution")}
            for instance, visit, incident in chunk:
                try:
                    if instance not in batch.runs or (incident and incident not in incidents):
                        raise NotFound("It no longer exists.")
                    act(Target(batch.runs[instance], incidents.get(incident), visit))
                    result.done += 1
                except (WrongState, NotFound) as refusal:
                    if isinstance(targets, Subject):
                        raise
                    result.skipped[refusal.message] += 1
        batch.release()
        if progress:
            progress(len(chunk))
    return result


def _addresses(targets: Targets) -> list[_Address]:
    """Return the ids that identify each target, without repeats."""
    if isinstance(targets, QuerySet) and targets.model in _ADDRESS_COLUMNS:
        rows = targets if targets.query.is_sliced else targets.order_by()
        return sorted({_Address(*row) for row in rows.values_list(*_ADDRESS_COLUMNS[targets.model])})
    given = list(targets) if isinstance(targets, Iterable) else [targets]
    if unexpected := [target for target in given if type(target) not in _ADDRESS_COLUMNS]:
        raise InvalidInput(f"Expected incidents or process instances, not a {type(unexpected[0]).__name__}.")
    return list(dict.fromkeys(_Address(*(getattr(one, c) for c in _ADDRESS_COLUMNS[type(one)])) for one in given))
