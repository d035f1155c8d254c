"""What a model object's columns held when it last matched the database, which shows what its holder changed.

Every object of a registered model remembers its protected columns. One that is lent to a delegate remembers all.
"""

from __future__ import annotations

import copy
from collections.abc import Iterable
from typing import Any

from django.db.models import Model

from flows.records.provisional import Provisional
from flows.records.rows import auto_now_fields

_STORED, _UNDO, _LENT = "flows_stored", "flows_undo", "flows_lent"
_UNKNOWN = "\0unknown"


def remember(row: Model, attnames: Iterable[str]) -> None:
    # Replaced and never edited, as copies of the object share it.
    vars(row._state)[_STORED] = _stored(row) | _values(row, attnames)


def remember_written(row: Model, attnames: Iterable[str]) -> None:
    """Remember what the open transaction wrote. If it rolls back, these count as the holder's changes again."""
    written = changed(row, attnames)
    if not written:
        return
    before, state = _stored(row), vars(row._state)
    state[_UNDO] = (*state.get(_UNDO, ()), (Provisional(), {name: before.get(name, _UNKNOWN) for name in written}))
    remember(row, written)


def changed(row: Model, attnames: Iterable[str]) -> list[str]:
    stored, held = _stored(row), row.__dict__
    return [name for name in attnames if name in held and held[name] != stored.get(name, _UNKNOWN)]


def lend(row: Model) -> Model:
    """Make a record's save() write only what a delegate changes from here on."""
    # Related rows in memory may be shared with other flows, so the delegate fetches its own.
    row._state.fields_cache = {}
    vars(row._state)[_LENT] = row.pk
    remember(row, columns(row))
    return row


def is_lent(row: Model) -> bool:
    return bool(vars(row._state).get(_LENT, _UNKNOWN) == row.pk) and not row._state.adding


def changes_to_save(row: Model) -> frozenset[str]:
    return frozenset([*changed(row, columns(row)), *(field.attname for field in auto_now_fields(type(row)))])


def columns(row: Model) -> list[str]:
    return [field.attname for field in row._meta.concrete_fields if not field.primary_key and not field.generated]


def _stored(row: Model) -> dict[str, Any]:
    state = vars(row._state)
    if undo := state.get(_UNDO):
        for write, before in reversed(undo):
            if not write.stands:
                state[_STORED] = state[_STORED] | before
        state[_UNDO] = tuple(entry for entry in undo if entry[0].stands and not entry[0].committed)
    stored: dict[str, Any] = state.get(_STORED, {})
    return stored


def _values(row: Model, attnames: Iterable[str]) -> dict[str, Any]:
    held, values = row.__dict__, {}
    for name in attnames:
        if name in held:
            value = held[name]
            if isinstance(value, dict | list):
                value = copy.deepcopy(value)
            values[name] = _UNKNOWN if hasattr(value, "resolve_expression") else value
    return values
