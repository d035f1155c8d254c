"""Brings events on users' rows to the instances that listen for them, and then to the triggers."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from flows.db.primary import fetch
from flows.engine.events import delivery, triggers
from flows.keys import key_of
from flows.models import ProcessInstance
from flows.models.definitions import graph_of
from flows.records.events import RecordEvent, confirmed
from flows.records.rows import Rows


class _Listener(NamedTuple):
    model: str
    event: str
    process: str
    record_model: str
    via: str
    starts: int | None
    digest: str


def dispatch(record_events: Sequence[RecordEvent]) -> None:
    """Deliver these events, given in order, and fire their triggers. Call it in the transaction that raised them."""
    listeners = _listeners({record_event.source.label for record_event in record_events})
    if not listeners:
        return
    record_events = confirmed(record_events, {listener.model for listener in listeners})
    # A row's second event goes in a later wave, so that an instance started by its first receives it.
    waves: dict[int, list[RecordEvent]] = defaultdict(list)
    seen = Counter[tuple[str, str]]()
    reached = Counter[int | None]()
    for record_event in record_events:
        row = record_event.source.label, record_event.key
        # An event never goes in an earlier wave than those that its writer raised before it.
        seen[row] = reached[record_event.origin] = max(seen[row] + 1, reached[record_event.origin])
        waves[seen[row]].append(record_event)
    for wave in waves.values():
        _dispatch_wave(wave, listeners)


def _dispatch_wave(wave: list[RecordEvent], listeners: list[_Listener]) -> None:
    """Dispatch events that are each on a different row."""
    matches = [
        (listener, matching)
        for listener in listeners
        if (matching := [e for e in wave if e.source.label == listener.model and listener.event in e.kinds])
    ]
    rows = Rows()
    for source in {matching[0].source for _, matching in matches} if len(wave) > 1 else ():
        rows.load(source.model, [record_event.key for record_event in wave if record_event.source is source])
    # A record's own instances come first, so that one that is started here does not get the event that started it.
    _deliver([pair for pair in matches if pair[0].starts is None and not pair[0].via], rows)
    for listener, matching in matches:
        if listener.starts is not None:
            triggers.fire(listener.starts, graph_of(listener.digest), matching, rows)
    _deliver([pair for pair in matches if pair[0].via], rows)


def _listeners(labels: set[str]) -> list[_Listener]:
    if not labels:
        return []
    # Plain SQL for speed, since every save of a registered model runs it.
    query = (
        "SELECT l.model, l.event, l.process, l.record_model, l.via, l.starts_id, d.digest FROM flows_listener l"
        " LEFT JOIN flows_processdefinition d ON d.id = l.starts_id"
        f" WHERE l.model IN ({', '.join(['%s'] * len(labels))}) ORDER BY l.process"
    )
    return [_Listener(*row) for row in fetch(query, list(labels))]


def _deliver(matches: list[tuple[_Listener, list[RecordEvent]]], rows: Rows) -> None:
    """Find the live instances that these listeners stand for, and deliver the events to them."""
    by_record: dict[tuple[str, str, str], dict[tuple[RecordEvent, str], None]] = defaultdict(dict)
    for listener, record_events in matches:
        for record_event in record_events:
            if (key := _record_key(rows, record_event, listener.via)) is not None:
                by_record[listener.process, listener.record_model, key][record_event, listener.via] = None
    if not by_record:
        return
    live = ProcessInstance.objects.live().filter(record_key__in={key for *_rest, key in by_record})
    columns = ("pk", "definition__digest", "process", "record_model", "record_key")
    delivery.deliver(
        [
            delivery.Delivery(pk, graph_of(digest), record_event, via)
            for pk, digest, process, model, key in live.values_list(*columns)
            for record_event, via in by_record.get((process, model, key), ())
        ],
        rows,
    )


def _record_key(rows: Rows, record_event: RecordEvent, via: str) -> str | None:
    """Return the key of the event's row, or of the record that its foreign key `via` points at."""
    if not via:
        return record_event.key
    row = record_event.row(rows)
    relation = next(
        (f for f in record_event.source.model._meta.concrete_fields if f.name == via and f.is_relation), None
    )
    record = None if row is None or relation is None else rows.follow(row, relation)
    return None if record is None else key_of(record)
