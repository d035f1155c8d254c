"""The events that saves raise. Those of saves made inside a save, by its receivers, come after its own."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from django.db.models import Model

from flows.db.primary import connection, rows_of
from flows.db.uncommitted import Uncommitted
from flows.engine.events.dispatching import dispatch
from flows.language.graph import Event
from flows.records.events import RecordEvent
from flows.registry import Registration


@dataclass
class _Save:
    registration: Registration
    row: Model
    #: The protected values from before it; None if the row is new.
    stored: dict[str, Any] | None
    key: str | None = None
    #: For a save inside another, which a receiver may roll back by itself.
    write: Uncommitted | None = None


# Kept on the connection. A task that a receiver starts would inherit a context variable, and outlive the save.
_SAVES = "flows_saves"


@contextmanager
def noting(registration: Registration, row: Model, stored: dict[str, Any] | None) -> Iterator[None]:
    """Around a save, inside its transaction. The outermost dispatches them all, in the order that they began."""
    state = vars(connection())
    this, outer = _Save(registration, row, stored), state.get(_SAVES)
    if outer is not None:
        outer.append(this)
        yield
        this.key, this.write = registration.key_of(row), Uncommitted()
        return
    saves = state[_SAVES] = [this]
    try:
        yield
    finally:
        del state[_SAVES]
    this.key = registration.key_of(row)
    dispatch(_events([save for save in saves if save.key and not (save.write and save.write.is_rolled_back)]))


def _events(saves: list[_Save]) -> list[RecordEvent]:
    """Worked out backwards: the status that a save wrote is the one that the row's next save found."""
    record_events = []
    found_later: dict[tuple[str, str], dict[str, Any]] = {}
    for save in reversed(saves):
        assert save.key is not None
        status, row_id = save.registration.status, (save.registration.label, save.key)
        raised, values = {Event.CREATE if save.stored is None else Event.UPDATE}, found_later.get(row_id, {})
        if status and save.stored and status.attname in save.stored:
            before = save.stored[status.attname]
            if (values[status.attname] if values else _status_now(save, status.attname, before)) != before:
                raised.add(Event.TRANSITION)
            found_later[row_id] = {status.attname: before}
        record_events.append(
            RecordEvent(source=save.registration, key=save.key, kinds=frozenset(raised), values=values, saved=save.row)
        )
    return record_events[::-1]


def _status_now(save: _Save, attname: str, before: Any) -> Any:
    if getattr(save.row, attname) == before:
        return before
    # What the caller set may be an expression, or the same value in another type.
    return rows_of(save.registration.model).filter(pk=save.key).values_list(attname, flat=True).first()
