"""Delivers events to running instances. An event may abort one, end its wait, or make a timer read its date again.

An abort is carried out at once, since the writer has locked the record. Anything else is left as a message token for
the instance's next batch, so that saving a row which points at the record takes no lock and waits for nobody.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NamedTuple

from flows.db import bulk, clock
from flows.db.uncommitted import Uncommitted
from flows.engine import cancelling, receivers
from flows.engine.batch import Batch
from flows.engine.calls.claims import Claim
from flows.language.graph import Event, EventWait, Process
from flows.models import Token
from flows.records.events import DATE_WRITTEN, RecordEvent
from flows.records.rows import Rows
from flows.state import TokenState


class Delivery(NamedTuple):
    instance_id: int
    process: Process
    record_event: RecordEvent
    #: The foreign key from the event's row to the instance's record; blank if the row is the record.
    via: str


class Abort(NamedTuple):
    reason: str
    #: Whether `abortOn`'s own step follows. After a delete it does not.
    runs_then: bool = False


@dataclass
class Calling:
    """The delegate that is running here. An abort that it brings on its own instance waits for its report."""

    claim: Claim
    is_atomic: bool
    aborts: list[tuple[Uncommitted, Abort]] = field(default_factory=list)

    def __enter__(self) -> None:
        self._reset = calling.set(self)

    def __exit__(self, *error: object) -> None:
        calling.reset(self._reset)

    def carry_out_aborts(self) -> None:
        for write, own in self.aborts:
            if not write.is_rolled_back:
                abort({self.claim.instance.pk: own})


calling: ContextVar[Calling | None] = ContextVar("calling", default=None)


def listened_for(process: Process) -> set[tuple[str, str, str]]:
    """Return the events that the process's instances need, each as model, event, and foreign key to the record."""
    needed = {(wait.source.label, wait.event.value, wait.via.name if wait.via else "") for wait in _waits(process)}
    if process.record and process.abort_on:
        needed.add((process.record.label, Event.TRANSITION.value, ""))
    if process.record and process.reads_dates:
        needed |= {(process.record.label, event, "") for event in (Event.UPDATE.value, DATE_WRITTEN)}
    return needed


def deliver(deliveries: list[Delivery], rows: Rows) -> None:
    """Abort the instances that these events abort, and insert message tokens for the others."""
    now, aborts, messages = clock.now(), {}, []
    for delivery in deliveries:
        if reason := _abort_reason(delivery, rows):
            aborts[delivery.instance_id] = reason
        else:
            message = {"instance_id": delivery.instance_id, "state": TokenState.EVENT.value, "due": now, "since": now}
            message["data"] = {"own": delivery.record_event.origin == delivery.instance_id}
            messages += [message | {"step": step} for step in _steps_to_wake(delivery, rows)]
    abort(aborts)
    if bulk.insert(Token, messages):
        receivers.announce({each.instance_id for each in deliveries}, now)


def abort(aborts: dict[int, Abort]) -> None:
    """Cancel these instances, by id. An atomic delegate's own instance is cancelled after its report instead."""
    here = calling.get()
    if here and here.is_atomic and here.claim.instance.pk in aborts:
        here.aborts.append((Uncommitted(), aborts.pop(here.claim.instance.pk)))
    if not aborts:
        return
    batch = Batch()
    for run in batch.lock(aborts.keys(), with_records=False):
        (reason, runs_then), abort_on = aborts[run.instance.pk], run.process.abort_on
        if run.instance.is_live:
            cancelling.cancel(run, reason, then=abort_on.then if abort_on and runs_then else None)
    batch.save()


def _abort_reason(delivery: Delivery, rows: Rows) -> Abort | None:
    abort_on = delivery.process.abort_on
    if (
        abort_on
        and not delivery.via
        and Event.TRANSITION in delivery.record_event.kinds
        and not delivery.process.defect
    ):
        row = delivery.record_event.row(rows)
        if row is not None and (reason := cancelling.reason_to_abort(delivery.process, rows, row)):
            return Abort(reason, runs_then=True)
    return None


def _steps_to_wake(delivery: Delivery, rows: Rows) -> Iterator[str]:
    """Yield the names of the waits that the event ends, and a blank if timers must read their dates again."""
    record_event, here = delivery.record_event, calling.get()
    writers = (record_event.origin, here and here.claim.instance.pk)
    # A wait with no condition ignores the changes that its own instance makes to the record.
    is_own = not delivery.via and delivery.instance_id in writers
    for wait in _waits(delivery.process):
        if (
            (wait.source.label, wait.via.name if wait.via else "") == (record_event.source.label, delivery.via)
            and wait.event in record_event.kinds
            and (record_event.matches(wait.when, rows) if wait.when else not is_own)
        ):
            yield wait.name
    if not delivery.via and record_event.kinds & {Event.UPDATE, DATE_WRITTEN} and delivery.process.reads_dates:
        yield ""


def _waits(process: Process) -> Iterable[EventWait]:
    return process.steps_of(EventWait).values()
