"""What a model object's columns held when it last matched the database, which shows what its holder changed.

Every object of a registered model remembers its protected columns. One that is lent to a delegate remembers all.
"""

from __future__ import annotations

import copy
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

from django.core.files import File
from django.db.models import Model

from flows.db.uncommitted import Uncommitted

_STORED, _UNDO, _TRACKS_ALL = "flows_stored", "flows_undo", "flows_lent"
_UNKNOWN = "\0unknown"
_PLAIN = frozenset({type(None), str, int, bool, float, bytes, Decimal, UUID, date, datetime, time, timedelta})


@dataclass(frozen=True)
class _Undo:
    write: Uncommitted
    before: dict[str, Any]
    earlier: _Undo | None

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickled object leaves its transaction behind, and with it the chain, which may be long."""
        return _Undo, (self.write, self.before, None)


def remember(row: Model, attnames: Iterable[str]) -> None:
    # Replaced and never edited, as copies of the object share it.
    vars(row._state)[_STORED] = _stored(row) | _values(row, attnames)


def remember_written(row: Model, attnames: Iterable[str]) -> None:
    """Remember what the open transaction wrote. If it rolls back, these count as the holder's changes again."""
    written = changed(row, attnames)
    if not written:
        return
    before, state = _stored(row), vars(row._state)
    state[_UNDO] = _Undo(Uncommitted(), {name: before.get(name, _UNKNOWN) for name in written}, state.get(_UNDO))
    remember(row, written)


def changed(row: Model, attnames: Iterable[str]) -> list[str]:
    stored, held = _stored(row), row.__dict__
    return [name for name in attnames if name in held and differ(held[name], stored.get(name, _UNKNOWN))]


def differ(one: Any, other: Any) -> bool:
    try:
        return bool(one != other)
    except ValueError:
        # An array compares item by item.
        return list(one) != list(other)


def track_all(row: Model) -> Model:
    """Make a record's save() change only what a delegate changes from here on."""
    # Related rows in memory may be shared with other flows, so the delegate fetches its own.
    row._state.fields_cache = {}
    vars(row._state)[_TRACKS_ALL] = row.pk
    remember(row, columns(row))
    return row


def tracks_all(row: Model) -> bool:
    return bool(vars(row._state).get(_TRACKS_ALL, _UNKNOWN) == row.pk) and not row._state.adding


def columns(row: Model) -> list[str]:
    return [field.attname for field in row._meta.concrete_fields if not field.primary_key and not field.generated]


def _stored(row: Model) -> dict[str, Any]:
    state = vars(row._state)
    if undo := state.get(_UNDO):
        # A rollback takes back the latest writes, and a commit settles them all.
        while undo and undo.write.is_rolled_back:
            state[_STORED], undo = state[_STORED] | undo.before, undo.earlier
        state[_UNDO] = undo if undo and not undo.write.committed else None
    stored: dict[str, Any] = state.get(_STORED, {})
    return stored


def _values(row: Model, attnames: Iterable[str]) -> dict[str, Any]:
    held = row.__dict__
    return {name: value if type(value := held[name]) in _PLAIN else _kept(value) for name in attnames if name in held}


def _kept(value: Any) -> Any:
    """A form of the value that later edits in place do not reach."""
    if isinstance(value, File):
        return value.name if getattr(value, "_committed", False) else _UNKNOWN
    if hasattr(value, "resolve_expression"):
        return _UNKNOWN
    return bytes(value) if isinstance(value, memoryview) else copy.deepcopy(value)
