"""Remembers what a model object's columns held when it last matched the database, to tell what its holder changed."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from django.db.models import Field, Model

from flows.db.primary import alias
from flows.db.uncommitted import Uncommitted
from flows.records import loaded
from flows.records.values import UNKNOWN, copies, differ, is_unknown

# Attributes of an object's `_state`, which Django copies and pickles with the object.
_STORED, _UNDO, _LENT, _REWRITTEN = "flows_stored", "flows_undo", "flows_lent", "flows_rewritten"


@dataclass(frozen=True)
class _Undo:
    """What to remember instead, should a write be rolled back."""

    write: Uncommitted
    before: dict[str, Any]
    earlier: _Undo | None

    def __reduce__(self) -> tuple[Any, ...]:
        # The chain may be long, and a pickled object has left its transaction behind.
        return _Undo, (self.write, self.before, None)


@cache
def columns(model: type[Model]) -> Mapping[str, Field[Any, Any]]:
    """The fields that a save() writes, by attribute name."""
    return {field.attname: field for field in model._meta.concrete_fields if not field.generated}


def attnames(model: type[Model], names: Collection[str] | None) -> list[str]:
    """The columns that a list such as `update_fields` names. None names all."""
    return [name for name, field in columns(model).items() if names is None or name in names or field.name in names]


def remember(row: Model, names: Iterable[str]) -> None:
    """Take what these columns hold now as what is stored."""
    # A new dict, since copies of the object share the old one.
    vars(row._state)[_STORED] = _stored(row) | _values(row, names)


def remember_written(row: Model, names: Iterable[str]) -> None:
    """Remember what the open transaction wrote. If it rolls back, these count as the holder's changes again."""
    remember_all_written([row], list(names))


def remember_all_written(rows: Iterable[Model], names: Sequence[str]) -> None:
    write = Uncommitted()
    for row in rows:
        before, state = _stored(row), vars(row._state)
        if written := _values(row, changed(row, names) if before else names):
            if not write.committed:
                state[_UNDO] = _Undo(write, {name: before.get(name, UNKNOWN) for name in written}, state.get(_UNDO))
            state[_STORED] = before | written


def remembered(row: Model) -> dict[str, Any]:
    """The stored values that the object knows of. It knows none if it is new, or has been given another key."""
    stored = _stored(row)
    if row._state.adding or stored.get(row._meta.pk.attname, UNKNOWN) != row.pk:
        return {}
    return {name: value for name, value in stored.items() if name in columns(type(row)) and not is_unknown(value)}


def changed(row: Model, names: Iterable[str]) -> list[str]:
    """Those of the columns that the holder has changed."""
    stored, held, fields = _stored(row), row.__dict__, columns(type(row))
    return [name for name in names if name in held and differ(fields[name], held[name], stored.get(name, UNKNOWN))]


def put(row: Model, name: str, value: Any) -> None:
    """Set a column, even one that refuses assignment, as a state machine's protected field does."""
    try:
        setattr(row, name, value)
    except AttributeError:
        row.__dict__[name] = value


def as_loaded(model: type[Model], values: Mapping[str, Any]) -> Model:
    """Make the object that a query would give for these values, with no query. The other columns are deferred."""
    kept = copies({f.attname: values[f.attname] for f in model._meta.concrete_fields if f.attname in values})
    known = {name: value for name, value in kept.items() if not is_unknown(value)}
    return model.from_db(alias(), list(known), list(known.values()))


def forget_generated(row: Model) -> None:
    """Drop the values of generated columns, so that they are read again when next needed."""
    for name in _generated(type(row)):
        row.__dict__.pop(name, None)


@cache
def _generated(model: type[Model]) -> list[str]:
    return [field.attname for field in model._meta.concrete_fields if field.generated]


def mark_rewritten(row: Model) -> None:
    """Note that the engine has set the object's columns in memory, unknown to any change tracker on it."""
    vars(row._state)[_REWRITTEN] = True


def lend(row: Model) -> Model:
    """Return the record for a delegate: as if just loaded, and marked so that its save() passes the gates."""
    if _REWRITTEN in vars(row._state):
        row = as_loaded(type(row), row.__dict__)
    # Related rows in memory may be shared with other flows, so the delegate fetches its own.
    row._state.fields_cache = {}
    vars(row._state)[_LENT] = row.pk
    return row


def is_lent(row: Model) -> bool:
    return bool(vars(row._state).get(_LENT, UNKNOWN) == row.pk) and not row._state.adding


def _stored(row: Model) -> dict[str, Any]:
    state = vars(row._state)
    if values := loaded.take(row):
        # A post_init receiver may have read a deferred column before `from_db` returned.
        state[_STORED] = values | state.get(_STORED, {})
    if undo := state.get(_UNDO):
        # A rollback takes back the latest writes, and a commit settles them all.
        while undo and undo.write.is_rolled_back:
            state[_STORED], undo = state[_STORED] | undo.before, undo.earlier
        state[_UNDO] = undo if undo and not undo.write.committed else None
    stored: dict[str, Any] = state.get(_STORED, {})
    return stored


def _values(row: Model, names: Iterable[str]) -> dict[str, Any]:
    held = row.__dict__
    return copies({name: held[name] for name in names if name in held})
