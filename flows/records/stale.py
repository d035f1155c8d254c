"""Brings an old copy of a row up to date, in the columns that its holder has not changed."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from django.core.exceptions import ObjectDoesNotExist
from django.db.models import Model

from flows.db.primary import alias, rows_of
from flows.records import tracking
from flows.records.values import copies, differ


def read(model: type[Model], key: Any, names: Collection[str], *, lock: bool = False) -> dict[str, Any] | None:
    """Read these columns of a row. None if there is no such row."""
    rows = rows_of(model).select_for_update(no_key=True) if lock else rows_of(model)
    found = list(rows.filter(pk=key).order_by().values_list(*names or ["pk"]))
    return dict(zip(names, found[0], strict=False)) if found else None


def catch_up(row: Model, stored: Mapping[str, Any]) -> None:
    """Take over the stored values that differ from those that the copy remembers, but keep its holder's changes."""
    known, fields, held = tracking.remembered(row), tracking.columns(type(row)), row.__dict__
    newer = [name for name in stored if name in known and differ(fields[name], known[name], stored[name])]
    newer = [name for name in newer if not _awaits_key(row, fields[name])]
    edits = {name: held[name] for name in tracking.changed(row, fields)} if newer else {}
    if not (values := {name: stored[name] for name in newer if name in held and name not in edits}):
        return
    # Some trackers reset all their fields on any refresh. With the edits set aside, they still see those as changes.
    old = tracking.as_loaded(type(row), known)
    held.update((name, old.__dict__[name]) for name in edits if name in old.__dict__)
    try:
        _refresh(row, values)
    finally:
        held.update(edits)
    _renew_attributes(row, old, tracking.as_loaded(type(row), known | values))


def take_over(row: Model, source: Model, written: Collection[str], *, is_tracked: bool) -> None:
    """Give a copy what has just been stored through another. In the `written` columns, that replaces its own edits.

    Unless it `is_tracked`, the model has no code of its own to tell, which saves a query.
    """
    fields = tracking.columns(type(row))
    stored = {name: source.__dict__[name] for name in fields if name in source.__dict__}
    if is_tracked:
        known = tracking.remembered(row)
        for name in written:
            row.__dict__.pop(name, None)
        row.__dict__.update(copies({name: known[name] for name in written if name in known}))
        catch_up(row, stored)
    else:
        stamped = [name for name, field in fields.items() if getattr(field, "auto_now", False)]
        for name in (*written, *stamped):
            tracking.put(row, name, stored[name])
        tracking.remember_written(row, [*written, *stamped])
    tracking.forget_generated(row)


def _awaits_key(row: Model, field: Any) -> bool:
    """Whether the foreign key was given a row that had no key yet. Django fills the column in as it saves."""
    is_empty = field.is_relation and row.__dict__.get(field.attname) is None
    return bool(is_empty and field.get_cached_value(row, None) is not None)


def _refresh(row: Model, values: Mapping[str, Any]) -> None:
    """Set the columns through refresh_from_db(), which is where change trackers learn of stored values."""
    fields = tracking.columns(type(row))
    for name, value in values.items():
        try:
            setattr(row, name, value)
        except AttributeError:
            # A state machine's protected field takes a value only while it has none.
            del row.__dict__[name]
    with suppress(AttributeError, ObjectDoesNotExist):
        row.refresh_from_db(using=alias(), fields=list({*values, *(fields[name].name for name in values)}))
    for name, value in values.items():
        row.__dict__.setdefault(name, value)
    tracking.remember(row, values)


def _renew_attributes(row: Model, old: Model, new: Model) -> None:
    """Update what the model notes down as it loads, such as `self._original_status`, which no refresh touches."""
    held, before = row.__dict__, old.__dict__
    for name, value in new.__dict__.items():
        if name in held and name in before and name not in tracking.columns(type(row)):
            with suppress(ValueError):
                if held[name] == before[name] != value:
                    held[name] = value
