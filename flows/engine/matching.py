"""Tells whether an event on a row is the one that a wait waits for, at once or from a stored copy.

During a deploy, old and new code run side by side, and one of them may be unable to compile a definition. It then
stores the event with the row's values, and leaves it to code that can.
"""

from __future__ import annotations

from typing import Any

from flows.keys import key_of
from flows.language.graph import Event, EventWait
from flows.models import Rename
from flows.records import snapshots
from flows.records.events import WRITTEN, RecordEvent, written
from flows.records.rows import Rows
from flows.registry import registry
from flows.state import StoredEvent


def heard_as(record_event: RecordEvent) -> frozenset[str]:
    """The kinds that an event has for a running instance. To a wait, unlike a trigger, a flow's write is an update."""
    return record_event.kinds | {Event.UPDATE} if WRITTEN in record_event.kinds else record_event.kinds


def ends(wait: EventWait, record_event: RecordEvent, via: str, rows: Rows, *, is_own: bool) -> bool:
    """Whether the event, which reached the instance's record through the foreign key `via`, ends the wait."""
    if (wait.source.label, wait.via.name if wait.via else "") != (record_event.source.label, via):
        return False
    kinds = heard_as(record_event)
    if is_own:
        # A flow's own setter is not the update that it waits for, unless that sets a field which the `when` reads.
        read = written(path[0] for path in wait.when.paths) - {WRITTEN} if wait.when else frozenset()
        kinds = kinds if read & kinds else record_event.kinds
    # A wait with no condition ignores the changes that its own instance makes to the record.
    return wait.event in kinds and (record_event.matches(wait.when, rows) if wait.when else bool(via) or not is_own)


def stored_ends(wait: EventWait, stored: StoredEvent, record_key: str, *, is_own: bool) -> bool:
    """Like `ends`, for an event that was stored for an instance over this record."""
    rows = Rows()
    record_event = restore(stored, rows)
    if record_event is None or record_event.source.label != wait.source.label:
        return False
    # The foreign key is followed again, as the code that stored the event may have known it by another name.
    if key_through(wait.via, record_event, rows) != record_key:
        return False
    return ends(wait, record_event, wait.via.name if wait.via else "", rows, is_own=is_own)


def key_through(relation: Any, record_event: RecordEvent, rows: Rows) -> str | None:
    """The key of the row that this foreign key of the event's row points at. With no relation, the row's own."""
    if relation is None:
        return record_event.key
    row = record_event.row(rows)
    record = None if row is None else rows.follow(row, relation)
    return None if record is None else key_of(record)


def store(record_event: RecordEvent, rows: Rows, origin: int | None) -> StoredEvent:
    row = record_event.row(rows)
    return {
        "model": record_event.source.label,
        "key": record_event.key,
        "kinds": sorted(record_event.kinds),
        "origin": origin,
        "values": {} if row is None else snapshots.take(row),
    }


def restore(stored: StoredEvent, rows: Rows) -> RecordEvent | None:
    """The event as it was raised, or None if its model is not registered. Fields added since are read from the row."""
    source = registry.models.get(Rename.objects.label_today(stored["model"]))
    if source is None:
        return None
    values = snapshots.as_named_here(source.model, stored["values"])
    then = snapshots.restore(source.model, values)
    if values and not rows.load(source.model, [stored["key"]]):
        rows.add(then)
    return RecordEvent(
        source=source,
        key=stored["key"],
        kinds=frozenset(stored["kinds"]),
        origin=stored["origin"],
        values={name: value for name, value in vars(then).items() if name in values},
    )
