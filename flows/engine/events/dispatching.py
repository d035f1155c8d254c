"""Brings events on users' rows to the instances that listen for them, and then to the triggers."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from flows.db.primary import fetch
from flows.engine import matching
from flows.engine.events import deletion, delivery, message_triggers, related, triggers
from flows.engine.inbox import post
from flows.language.graph import Event
from flows.language.members import points_at
from flows.models import Message
from flows.models.definitions import graph_of
from flows.records.events import SOFT_DELETE, RecordEvent, confirmed
from flows.records.rows import Rows
from flows.registry import registry

#: The event of a listener that leads from a model's old label to its new one, in `record_model`.
RENAMED = "renamed"


class _Listener(NamedTuple):
    model: str
    event: str
    process: str
    record_model: str
    via: str
    starts: int | None
    digest: str

    def hears(self, record_event: RecordEvent) -> bool:
        kinds = matching.heard_as(record_event) if self.starts is None else record_event.kinds
        return record_event.source.label == self.model and self.event in kinds


def dispatch(record_events: Sequence[RecordEvent]) -> None:
    """Deliver these events, given in order, and fire their triggers. Call it in the transaction that raised them."""
    if soft_deletes := [record_event for record_event in record_events if SOFT_DELETE in record_event.kinds]:
        deletion.cancel(deletion.instances_of(soft_deletes))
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


def dispatch_message(message: Message) -> None:
    """Fire the triggers of a message that has just been inserted. A worker finds the wait for it."""
    listeners = [listener for listener in _listeners({message.name}) if listener.event == Event.MESSAGE]
    started = [
        message_triggers.fire(listener.starts, graph_of(listener.digest), message)
        for listener in listeners
        if listener.starts is not None
    ]
    if any(started):
        message_triggers.mark_taken(message)


def _dispatch_wave(wave: list[RecordEvent], listeners: list[_Listener]) -> None:
    """Dispatch events that are each on a different row."""
    matches = [(listener, events) for listener in listeners if (events := [e for e in wave if listener.hears(e)])]
    rows = Rows()
    for source in {events[0].source for _, events in matches} if len(wave) > 1 else ():
        rows.load(source.model, [record_event.key for record_event in wave if record_event.source is source])
    matches = [(listener, [e for e in events if not e.is_on_deleted_row(rows)]) for listener, events in matches]
    # A record's own instances come first, so that one that is started here does not get the event that started it.
    _deliver([pair for pair in matches if pair[0].starts is None and not pair[0].via], rows)
    for listener, events in matches:
        if listener.starts is not None:
            triggers.fire(listener.starts, graph_of(listener.digest), events, rows)
    _deliver([pair for pair in matches if pair[0].via], rows)
    for listener in listeners:
        if listener.event == related.RELATED:
            _tell_readers(listener, wave)


def _listeners(labels: set[str]) -> list[_Listener]:
    if not labels:
        return []
    # Plain SQL for speed, since every save of a registered model runs it.
    query = (
        "SELECT l.model, l.event, l.process, l.record_model, l.via, l.starts_id, d.digest FROM flows_listener l"
        " LEFT JOIN flows_processdefinition d ON d.id = l.starts_id"
        f" WHERE l.model IN ({', '.join(['%s'] * len(labels))}) ORDER BY l.process"
    )
    listeners = []
    for listener in (_Listener(*row) for row in fetch(query, list(labels))):
        if listener.event == RENAMED:
            # This code is from before the rename, and must keep its events for code that is not.
            listeners += [each._replace(model=listener.model) for each in _listeners({listener.record_model})]
        else:
            listeners.append(listener)
    return listeners


def _deliver(matches: list[tuple[_Listener, list[RecordEvent]]], rows: Rows) -> None:
    """Deliver the events to the instances that these listeners stand for: the live ones, and those yet to start."""
    by_record: dict[tuple[str, str, str], dict[tuple[RecordEvent, str], None]] = defaultdict(dict)
    for listener, record_events in matches:
        for record_event in record_events:
            for key in _record_keys(rows, record_event, listener):
                by_record[listener.process, listener.record_model, key][record_event, listener.via] = None
    if not by_record:
        return
    keys = list({key for *_rest, key in by_record})
    found = _recipients(keys)
    if starting := {(process, key) for pk, _digest, process, _model, key in found if pk is None}:
        for (process, _model, key), heard in by_record.items():
            if (process, key) in starting:
                triggers.keep_for_start(process, key, [record_event for record_event, _via in heard], rows)
        # A worker may have started some meanwhile.
        found = _recipients(keys)
    delivery.deliver(
        [
            delivery.Delivery(pk, graph_of(digest), record_event, via)
            for pk, digest, process, model, key in found
            for record_event, via in by_record.get((process, model, key), ())
        ],
        rows,
    )


def _recipients(keys: list[str]) -> list[Any]:
    """The live instances over records with these keys, and with no id, the triggers that have yet to be tried."""
    marks = ", ".join(["%s"] * len(keys))
    query = (
        "SELECT i.id, d.digest, i.process, i.record_model, i.record_key FROM flows_processinstance i"
        " JOIN flows_processdefinition d ON d.id = i.definition_id"
        f" WHERE i.record_key IN ({marks}) AND i.state IN ('running', 'stalled') UNION ALL"
        f" SELECT NULL, NULL, process, NULL, key FROM flows_message WHERE kind = 'start' AND key IN ({marks})"
    )
    return fetch(query, keys * 2)


def _record_keys(rows: Rows, record_event: RecordEvent, listener: _Listener) -> set[str]:
    """Return the key of the event's row, or of the record that the listener's foreign key points at.

    If this code has no foreign key of that name, it has been renamed, so any to the record's model may be the one.
    """
    if not listener.via:
        return {record_event.key}
    relations = [field for field in record_event.source.model._meta.concrete_fields if field.is_relation]
    candidates = [relation for relation in relations if relation.name == listener.via]
    if not candidates and (record := registry.models.get(listener.record_model)):
        candidates = [relation for relation in relations if points_at(relation, record.model)]
    keys = (matching.key_through(relation, record_event, rows) for relation in candidates)
    return {key for key in keys if key is not None}


def _tell_readers(listener: _Listener, wave: list[RecordEvent]) -> None:
    """Tell a process whose waits read these rows through foreign keys that they have been written or deleted."""
    own = [record_event for record_event in wave if record_event.source.label == listener.model]
    # A worker finds the records that point at a written row. After a delete, none would point at it any more.
    if deleted := [record_event.key for record_event in own if Event.DELETE in record_event.kinds]:
        related.notify(listener.process, listener.model, deleted)
    common = {"kind": Message.Kind.RELATED.value, "process": listener.process, "name": listener.model}
    post(
        [common | {"key": record_event.key} for record_event in own if Event.UPDATE in matching.heard_as(record_event)]
    )
