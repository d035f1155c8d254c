"""Remembers what a model object's columns held when it last matched the database, to tell what its holder changed."""

from __future__ import annotations

import copy
import marshal
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cache, lru_cache
from typing import Any
from uuid import UUID

from django.core.exceptions import ValidationError
from django.core.files import File
from django.db import models
from django.db.models import Field, Model
from django.db.models.base import ModelState
from django.db.models.expressions import DatabaseDefault

from flows.db.primary import alias
from flows.db.uncommitted import Uncommitted

# Attributes of an object's `_state`, which Django copies and pickles with the object.
_STORED, _UNDO, _LENT, _REWRITTEN = "flows_stored", "flows_undo", "flows_lent", "flows_rewritten"
#: Stands for a value that only the database knows, such as an expression's result.
_UNKNOWN = "\0unknown"
_IMMUTABLE = frozenset({type(None), str, int, bool, float, bytes, Decimal, UUID, date, datetime, time, timedelta})
_SCALAR_FIELDS = (
    *(models.BooleanField, models.IntegerField, models.FloatField, models.DecimalField, models.UUIDField),
    *(models.CharField, models.TextField, models.FileField, models.GenericIPAddressField, models.ForeignKey),
    *(models.DateField, models.TimeField, models.DurationField),
)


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


def remembering_loads(model: type[Model], load: Callable[..., Any], other: Callable[..., Any]) -> Callable[..., Any]:
    """Make a `from_db` for the model that calls `load`, and for its subclasses calls `other`.

    It runs for every row of every query, so it only keeps the values as they came, for `_unpacked` to read.
    """
    whole = tuple(field.attname for field in model._meta.concrete_fields)
    count, usual = len(whole), _layout(model, whole)
    # CPython keeps an attribute compactly only if it saw it among a class's first objects.
    first: Any = ModelState()
    first.flows_loaded = first.flows_layout = None

    def from_db(cls: type[Model], db: str | None, field_names: Sequence[str], values: Sequence[Any], **kw: Any) -> Any:
        if cls is not model:
            return other(cls, db, field_names, values, **kw)
        row = load(cls, db, field_names, values, **kw) if kw else load(cls, db, field_names, values)
        state = row._state
        state.flows_layout, mutable = usual if len(values) == count else _layout(model, tuple(field_names))
        if mutable:
            values = list(values)
            for position in mutable:
                # An edit in place must not reach these. marshal is quickest, and leaves the collector nothing to scan.
                try:
                    values[position] = marshal.dumps(values[position], 2)
                except ValueError:
                    values[position] = [_kept(values[position])]
        state.flows_loaded = tuple(values)
        return row

    return from_db


@lru_cache(maxsize=1024)
def _layout(model: type[Model], names: tuple[str, ...]) -> tuple[str, list[int]]:
    """Return the names as one text, with a star on each column whose value may be mutable, and those positions.

    The text is kept with the values, since a pickled object may outlive the model's present columns.
    """
    fields = columns(model)
    mutable = [
        position
        for position, name in enumerate(names)
        if (field := fields.get(name)) and (not isinstance(field, _SCALAR_FIELDS) or hasattr(field, "from_db_value"))
    ]
    return " ".join("*" * (position in mutable) + name for position, name in enumerate(names)), mutable


def _unpacked(layout: str, loaded: tuple[Any, ...]) -> dict[str, Any]:
    values = {}
    for name, value in zip(layout.split(), loaded, strict=False):
        if name[0] == "*":
            name, value = name[1:], marshal.loads(value) if isinstance(value, bytes) else value[0]
        values[name] = value
    return values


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
                state[_UNDO] = _Undo(write, {name: before.get(name, _UNKNOWN) for name in written}, state.get(_UNDO))
            state[_STORED] = before | written


def remembered(row: Model) -> dict[str, Any]:
    """The stored values that the object knows of. It knows none if it is new, or has been given another key."""
    stored = _stored(row)
    if row._state.adding or stored.get(row._meta.pk.attname, _UNKNOWN) != row.pk:
        return {}
    return {name: value for name, value in stored.items() if name in columns(type(row)) and not _is_unknown(value)}


def changed(row: Model, names: Iterable[str]) -> list[str]:
    """Those of the columns that the holder has changed."""
    stored, held, fields = _stored(row), row.__dict__, columns(type(row))
    return [name for name in names if name in held and differ(fields[name], held[name], stored.get(name, _UNKNOWN))]


def differ(field: Field[Any, Any], one: Any, other: Any) -> bool:
    """Whether the field would store the two values differently."""
    if one is other:
        return False
    if _is_unknown(one) or _is_unknown(other) or (isinstance(one, File) and _is_unknown(_kept(one))):
        return True
    if _are_equal(one, other):
        return False
    try:
        # A value may come in several forms: 5 and "5", or text and the object that a descriptor makes of it.
        return not _are_equal(field.get_prep_value(one), field.get_prep_value(other))
    except (TypeError, ValueError, ValidationError):
        return True


def put(row: Model, name: str, value: Any) -> None:
    """Set a column, even one that refuses assignment, as a state machine's protected field does."""
    try:
        setattr(row, name, value)
    except AttributeError:
        row.__dict__[name] = value


def as_loaded(model: type[Model], values: Mapping[str, Any]) -> Model:
    """Make the object that a query would give for these values, with no query. The other columns are deferred."""
    kept = copies({f.attname: values[f.attname] for f in model._meta.concrete_fields if f.attname in values})
    known = {name: value for name, value in kept.items() if not _is_unknown(value)}
    return model.from_db(alias(), list(known), list(known.values()))


def copies(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value if type(value) in _IMMUTABLE else _kept(value) for name, value in values.items()}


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
    return bool(vars(row._state).get(_LENT, _UNKNOWN) == row.pk) and not row._state.adding


def _stored(row: Model) -> dict[str, Any]:
    state = vars(row._state)
    if loaded := state.pop("flows_loaded", None):
        # A post_init receiver may have read a deferred column before `from_db` returned.
        state[_STORED] = _unpacked(state.pop("flows_layout"), loaded) | state.get(_STORED, {})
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


def _kept(value: Any) -> Any:
    """A form of the value that later edits in place do not reach."""
    if type(value) in _IMMUTABLE or isinstance(value, DatabaseDefault):
        return value
    if isinstance(value, File):
        return value.name if getattr(value, "_committed", False) else _UNKNOWN
    if hasattr(value, "resolve_expression"):
        return _UNKNOWN
    return bytes(value) if isinstance(value, memoryview) else copy.deepcopy(value)


def _is_unknown(value: Any) -> bool:
    return type(value) is str and value == _UNKNOWN


def _are_equal(one: Any, other: Any) -> bool:
    try:
        return bool(one == other) and not _confuses_booleans(one, other)
    except ValueError:
        # An array compares item by item.
        return list(one) == list(other)


def _confuses_booleans(one: Any, other: Any) -> bool:
    """Whether two equal values differ as JSON, where true is not 1."""
    if isinstance(one, dict) and isinstance(other, dict):
        return any(_confuses_booleans(value, other[key]) for key, value in one.items())
    if isinstance(one, list) and isinstance(other, list):
        return any(map(_confuses_booleans, one, other))
    return isinstance(one, bool) != isinstance(other, bool)
