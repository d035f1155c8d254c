"""Keeps the values that an object was loaded with, at the least cost to each row of a query."""

from __future__ import annotations

import marshal
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from django.db import models
from django.db.models import Model
from django.db.models.base import ModelState

from flows.records.values import kept

_SCALAR_FIELDS = (
    *(models.BooleanField, models.IntegerField, models.FloatField, models.DecimalField, models.UUIDField),
    *(models.CharField, models.TextField, models.FileField, models.GenericIPAddressField, models.ForeignKey),
    *(models.DateField, models.TimeField, models.DurationField),
)


def remembering_loads(model: type[Model], load: Callable[..., Any], other: Callable[..., Any]) -> Callable[..., Any]:
    """Make a `from_db` for the model that calls `load`, and for its subclasses calls `other`.

    It runs for every row of every query, so it only keeps the values as they came, for `take` to read.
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
                    values[position] = [kept(values[position])]
        state.flows_loaded = tuple(values)
        return row

    return from_db


@lru_cache(maxsize=1024)
def _layout(model: type[Model], names: tuple[str, ...]) -> tuple[str, list[int]]:
    """Return the names as one text, with a star on each column whose value may be mutable, and those positions.

    The text is kept with the values, since a pickled object may outlive the model's present columns.
    """
    fields = {field.attname: field for field in model._meta.concrete_fields}
    mutable = [
        position
        for position, name in enumerate(names)
        if (field := fields.get(name)) and (not isinstance(field, _SCALAR_FIELDS) or hasattr(field, "from_db_value"))
    ]
    return " ".join("*" * (position in mutable) + name for position, name in enumerate(names)), mutable


def take(row: Model) -> dict[str, Any]:
    """Remove and return the values that the object was loaded with. Empty once they have been taken."""
    state = vars(row._state)
    layout, loaded = state.pop("flows_layout", ""), state.pop("flows_loaded", ())
    values = {}
    for name, value in zip(layout.split(), loaded, strict=False):
        if name[0] == "*":
            name, value = name[1:], marshal.loads(value) if isinstance(value, bytes) else value[0]
        values[name] = value
    return values
