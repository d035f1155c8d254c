"""Delivers events to running instances. An event may abort one, end its wait, or make a wait read the record again.

An abort is carried out at once, since the writer has locked the record. Anything else is inserted into the messages
table for a worker, so that saving a row which points at the record takes no lock and waits for nobody.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from flows.db.uncommitted import Uncommitted
from flows.engine import cancelling, matching
from flows.engine.batch import Batch
from flows.engine.calls.current import Abort, current_call
from flows.engine.events import related
from flows.engine.inbox import post
from flows.language.graph import ConditionWait, Defective, Event, EventWait, MessageWait, Path, Process
from flows.models import ProcessInstance
from flows.models.messages import Kind
from flows.records.events import RecordEvent
from flows.records.rows import Rows
from flows.registry import registry
from flows.state import Notice


class Delivery(NamedTuple):
    instance_id: int
    process: Process
    record_event: RecordEvent
    #: The foreign key from the event's row to the instance's record; blank if the row is the record.
    via: str


def listened_for(process: Process) -> set[tuple[str, str, str]]:
    """Return the events that the process's instances need, each as model, event, and foreign key to the record.

    For a message, its name stands in place of the model.
    """
    needed = {
        (wait.source.label, wait.event.value, wait.via.name if wait.via else "")
        for wait in process.steps_of(EventWait).values()
    }
    needed |= {(wait.message, Event.MESSAGE.value, "") for wait in process.steps_of(MessageWait).values()}
    needed |= {(label, related.RELATED, "") for label, _lookup in related.lookups(process) if label in registry.models}
    if process.record and process.abort_on:
        needed.add((process.record.label, Event.TRANSITION.value, ""))
    if process.record and process.watched:
        needed.add((process.record.label, Event.UPDATE.value, ""))
    return needed


def writer_of(record_event: RecordEvent) -> int | None:
    """The id of the instance whose own step made the write, if one did."""
    here = current_call.get()
    return record_event.origin or (here.claim.instance.pk if here else None)


def deliver(deliveries: list[Delivery], rows: Rows) -> None:
    """Abort the instances that these events abort, and post to the others what their waits must know."""
    aborts, messages = {}, []
    for delivery in deliveries:
        if reason := _abort_reason(delivery, rows):
            aborts[delivery.instance_id] = reason
        else:
            messages += [
                {"kind": kind.value, "instance_id": delivery.instance_id, "step": step, "payload": notice}
                for kind, step, notice in _notices(delivery, rows)
            ]
    abort(aborts)
    post(messages)


def abort(aborts: dict[int, Abort]) -> None:
    """Cancel these instances, by id. An atomic delegate's own instance is cancelled after its report instead."""
    aborts = {pk: each for pk, each in aborts.items() if not put_off_own(pk, each)}
    if not aborts:
        return
    batch = Batch()
    for run in batch.lock(aborts.keys(), with_records=False):
        (reason, runs_then, actor, undo, last_values), abort_on = aborts[run.instance.pk], run.process.abort_on
        if run.instance.is_live:
            then = abort_on.then if abort_on and runs_then else None
            cancelling.cancel(run, reason, actor=actor, then=then, undo=undo)
        if last_values and run.tokens:
            cancelling.drop_setter(run)
            run.remember({"snapshot": last_values})
    batch.save()


def put_off_own(instance_id: int, wanted: Abort) -> bool:
    """If this is the running atomic delegate's instance, leave its abort until after the report, and return True."""
    here = current_call.get()
    if here is None or not here.is_atomic or here.claim.instance.pk != instance_id:
        return False
    here.aborts.append((Uncommitted(), wanted))
    return True


def _abort_reason(delivery: Delivery, rows: Rows) -> Abort | None:
    abort_on = delivery.process.abort_on
    is_transition = not delivery.via and Event.TRANSITION in delivery.record_event.kinds
    if abort_on and is_transition and not delivery.process.defect:
        row = delivery.record_event.row(rows)
        if row is not None and (reason := cancelling.reason_to_abort(delivery.process, rows, row)):
            return Abort(reason, runs_then=True)
    return None


def _notices(delivery: Delivery, rows: Rows) -> Iterator[tuple[Kind, str, Notice]]:
    """Yield the kind, wait and payload of each message that the event gives the instance."""
    instance_id, process, record_event, via = delivery
    writer = writer_of(record_event)
    if process.defect:
        yield Kind.CHANGE, "", {"event": matching.store(record_event, rows, writer)}
        return
    is_own = writer == instance_id
    for name, wait in process.steps_of(EventWait).items():
        if matching.ends(wait, record_event, via, rows, is_own=is_own):
            yield Kind.EVENT, name, {"own": is_own}
    for name, unreadable in process.steps_of(Defective).items():
        if unreadable.ending in matching.heard_as(record_event):
            yield Kind.EVENT, name, {"event": matching.store(record_event, rows, writer)}
    if via or Event.UPDATE not in matching.heard_as(record_event) or (process.is_readable and not process.watched):
        return
    # An instance's only path is not waiting while it writes.
    if process.has_several_tokens or not is_own:
        yield Kind.CHANGE, "", {}
    # A condition is tested here too, since it may no longer hold by the time that a worker looks.
    scope = _InstanceScope(delivery, rows)
    for name, condition_wait in process.steps_of(ConditionWait).items():
        if not is_own and condition_wait.watched and condition_wait.condition.holds(scope):
            yield Kind.EVENT, name, {}


@dataclass
class _InstanceScope:
    """What a condition sees at an event on the record. The instance is read only if the condition names a var."""

    delivery: Delivery
    rows: Rows

    @cached_property
    def _instance(self) -> ProcessInstance:
        return ProcessInstance.objects.only("vars", "memory").get(pk=self.delivery.instance_id)

    @property
    def vars(self) -> Mapping[str, Any]:
        held: dict[str, Any] = self._instance.vars
        return held

    @property
    def action(self) -> str | None:
        return self._instance.memory.get("action")

    def read(self, path: Path) -> Any:
        return self.rows.read(self.delivery.record_event.row(self.rows), path)
