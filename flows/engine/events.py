"""Brings events on users' rows to the instances that listen for them, and then to the triggers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NamedTuple

from flows.engine import cancelling, triggers
from flows.engine.batch import Batch, Happening
from flows.engine.run import Run
from flows.engine.steps import timers, waits
from flows.language.graph import Event, EventWait, Process
from flows.models import ProcessInstance
from flows.models.base import connection
from flows.models.definitions import graph_of
from flows.models.instances import key_of
from flows.models.tokens import TokenState
from flows.records.provisional import Provisional
from flows.records.rows import Rows


class _Listener(NamedTuple):
    model: str
    event: str
    process: str
    record_model: str
    via: str
    starts: int | None
    digest: str


@dataclass
class Deferred:
    """Events that a delegate raises for its own instance. They wait until its attempt is reported."""

    instance_id: int
    happenings: list[tuple[Provisional, Happening]] = field(default_factory=list)

    def deliver(self) -> None:
        deliver({self.instance_id: [happening for write, happening in self.happenings if write.stands]})


_deferred: ContextVar[Deferred | None] = ContextVar("deferred", default=None)


@contextmanager
def deferring(instance_id: int) -> Iterator[Deferred]:
    deferred = Deferred(instance_id)
    reset = _deferred.set(deferred)
    try:
        yield deferred
    finally:
        _deferred.reset(reset)


def listened_for(process: Process) -> set[tuple[str, str, str]]:
    """What the process's running instances must hear of: model, event, and the foreign key to the record."""
    heard = set()
    if process.record and process.abort_on:
        heard.add((process.record.label, Event.TRANSITION.value, ""))
    for step in process.steps.values():
        if isinstance(step, EventWait):
            heard.add((step.source.label, step.event.value, step.via.name if step.via else ""))
        if process.record and any(timer.until for timer in timers.timers_of(step)):
            heard.add((process.record.label, Event.UPDATE.value, ""))
    return heard


def dispatch(happenings: Sequence[Happening]) -> None:
    """Call it in the transaction that made the writes."""
    heard = [
        (listener, matching)
        for listener in _listeners({happening.source.label for happening in happenings})
        if (matching := [h for h in happenings if h.source.label == listener.model and listener.event in h.events])
    ]
    if not heard:
        return
    rows = Rows()
    if len(happenings) > 1:
        for source in {happening.source for happening in happenings}:
            rows.load(source.model, [happening.key for happening in happenings if happening.source is source])
    # Instances first, so that one that is started here does not hear the event that started it.
    deliver(_by_instance([pair for pair in heard if pair[0].starts is None], rows))
    for listener, matching in heard:
        if listener.starts is not None:
            triggers.fire(listener.starts, graph_of(listener.digest), matching, rows)


def deliver(by_instance: dict[int, list[Happening]]) -> None:
    deferred = _deferred.get()
    if deferred and deferred.instance_id in by_instance:
        deferred.happenings += [(Provisional(), happening) for happening in by_instance.pop(deferred.instance_id)]
    if not by_instance:
        return
    batch = Batch()
    for run in batch.lock(by_instance.keys(), with_records=True):
        if run.tokens and not run.process.defect and not cancelling.abort_if_due(run) and run.instance.is_live:
            _hear(run, by_instance[run.instance.pk])
    batch.save()


def _listeners(labels: set[str]) -> list[_Listener]:
    if not labels:
        return []
    # Every save of a registered model asks this, so it is spared the ORM.
    with connection().cursor() as cursor:
        cursor.execute(
            "SELECT l.model, l.event, l.process, l.record_model, l.via, l.starts_id, d.digest FROM flows_listener l"
            " LEFT JOIN flows_processdefinition d ON d.id = l.starts_id"
            f" WHERE l.model IN ({', '.join(['%s'] * len(labels))}) ORDER BY l.process",
            list(labels),
        )
        return [_Listener(*row) for row in cursor.fetchall()]


def _by_instance(heard: list[tuple[_Listener, list[Happening]]], rows: Rows) -> dict[int, list[Happening]]:
    by_record: dict[tuple[str, str, str], list[Happening]] = defaultdict(list)
    for listener, happenings in heard:
        for happening in happenings:
            key = _record_key(rows, happening, listener.via)
            if key is not None and happening not in (told := by_record[listener.process, listener.record_model, key]):
                told.append(happening)
    if not by_record:
        return {}
    live = ProcessInstance.objects.live().filter(record_key__in={key for *_rest, key in by_record})
    return {
        pk: by_record[process, model, key]
        for pk, process, model, key in live.values_list("pk", "process", "record_model", "record_key")
        if (process, model, key) in by_record
    }


def _record_key(rows: Rows, happening: Happening, via: str) -> str | None:
    """The key of the record that the happening's row is, or points at."""
    if not via:
        return happening.key
    row = triggers.stored_row(rows, happening)
    relation = next((f for f in happening.source.model._meta.concrete_fields if f.name == via and f.is_relation), None)
    record = None if row is None or relation is None else rows.follow(row, relation)
    return None if record is None else key_of(record)


def _hear(run: Run, happenings: list[Happening]) -> None:
    rows = run.batch.rows
    for happening in happenings:
        for step in run.process.steps.values():
            if (
                isinstance(step, EventWait)
                and step.source.label == happening.source.label
                and step.event in happening.events
                and _record_key(rows, happening, step.via.name if step.via else "") == run.instance.record_key
                and triggers.matches(step.when, rows, happening)
            ):
                # A wait for any change at all is not a wait for one that the flow itself made on its way there.
                waits.hear(run, step, keep=happening.origin != run.instance.pk or step.when is not None)
    for token in run.tokens:
        if token.state == TokenState.WAITING and "until" in token.data:
            timers.arm(run, token)
