"""A save commits together with what it starts, and a stale copy's save undoes nobody's write.

There are two hooks. The one around save() brings the copy up to date before any of the model's own code sees it. The
one around the write itself, between pre_save and post_save, locks the row and raises the events.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

from django.db import router
from django.db.models import Model

from flows.db.primary import alias, atomic
from flows.db.uncommitted import Uncommitted
from flows.engine import receivers
from flows.engine.attempts import step
from flows.engine.calls.current import check_thread
from flows.engine.events.dispatching import dispatch
from flows.exceptions import MissingRow
from flows.hooks import soft_deletes
from flows.hooks.wrapping import wrap
from flows.language.graph import Event
from flows.records import events, observers, saving, stale, statuses, tracking
from flows.records.saving import FlowWrite
from flows.records.values import differ
from flows.registry import concrete

_UPDATE = frozenset({Event.UPDATE})
_TABLE_ARGUMENTS = ("raw", "cls", "force_insert", "force_update", "using", "update_fields")
# Attributes of an object's `_state`, for the length of a save.
_PROGRESS, _PASSED = "flows_progress", "flows_passed"


def watch(model: type[Model]) -> None:
    wrap(model, "save", _save, subclasses=False)
    wrap(model, "_save_table", _save_table, subclasses=False)


def _save(save: Callable[..., Any], row: Model, /, *args: Any, **kwargs: Any) -> Any:
    model, is_lent = type(row), tracking.is_lent(row)
    if not is_lent and not observers.is_observed(model):
        return save(row, *args, **kwargs)
    if is_lent:
        check_thread(row)
    write = saving.current()
    if _is_fresh(row, write) or (kwargs.get("using") or router.db_for_write(model, instance=row)) != alias():
        return save(row, *args, **kwargs)
    if observers.runs_code_before_writing(model) and not kwargs.get("force_insert") and (known := _known(row)):
        # No lock and no transaction yet: the model's code runs as it would if the model were not registered.
        stale.catch_up(row, stale.read(model, row.pk, known) or {})
    try:
        if is_lent:
            # Refused here, it leaves the delegate's transaction usable.
            _pass_gates(row, kwargs.get("update_fields"))
        with receivers.awaited():
            return save(row, *args, **kwargs)
    finally:
        vars(row._state).pop(_PASSED, None)


def _save_table(save_table: Callable[..., Any], row: Model, /, *args: Any, **kwargs: Any) -> Any:
    """Django calls this for each of the row's tables, parents first, and for several it has begun a transaction."""
    options = dict(zip(_TABLE_ARGUMENTS, args, strict=False)) | kwargs
    if options.get("raw") or options.get("using") != alias():
        return save_table(row, *args, **kwargs)
    model, table, write = type(row), options["cls"], saving.current()
    names, state = options.get("update_fields"), vars(row._state)
    is_fresh = _is_fresh(row, write)
    with atomic(savepoint=False):
        if table is _first_table(model):
            before = tracking.remembered(row) if is_fresh else _lock(row, names, is_new=options.get("force_insert"))
            state[_PROGRESS] = before, set()
        if is_fresh and names is None and not observers.has_own_pre_save(model):
            options["update_fields"] = _columns_to_write(row)
        sent = len(write.statements) if write else 0
        was_there = save_table(row, **options)
        if write and write.row is row:
            del write.statements[sent:]
        before, created = state[_PROGRESS]
        if not was_there:
            created.add(table)
        if table is concrete(model):
            del state[_PROGRESS]
            _after_write(row, names, before, created, write)
    return was_there


def _first_table(model: type[Model]) -> type[Model]:
    table = concrete(model)
    return _first_table(next(iter(table._meta.parents))) if table._meta.parents else table


def _is_fresh(row: Model, write: FlowWrite | None) -> bool:
    """Whether this is a flow's own save, of a row that it has locked and read."""
    return write is not None and write.row is row and not write.saves


def _known(row: Model) -> Collection[str]:
    """The columns whose stored value the copy remembers. One that is copied from another database remembers none."""
    is_ours = row._state.db == alias() or router.db_for_write(type(row), instance=row) == alias()
    return tracking.remembered(row) if is_ours else ()


def _lock(row: Model, names: Collection[str] | None, *, is_new: Any) -> dict[str, Any]:
    """Lock the row and bring the copy up to date. Returns the stored values, or nothing if the row is new."""
    model = concrete(type(row))
    if is_new:
        return {}
    written = tracking.attnames(model, names)
    wanted = {*_known(row), *statuses.columns_of(model), *soft_deletes.columns_of(model)}.intersection(written)
    # A new child may extend a row that its parent's table has already.
    for table in (model, *model._meta.get_parent_list()):
        key = getattr(row, table._meta.pk.attname)
        if key is None or hasattr(key, "resolve_expression"):
            continue
        stored = stale.read(table, key, [name for name in tracking.columns(table) if name in wanted], lock=True)
        if stored is not None:
            if _known(row):
                stale.catch_up(row, stored)
            if tracking.is_lent(row):
                _pass_gates(row, names, stored)
            return stored
    if tracking.is_lent(row):
        # Django would insert the row again.
        raise MissingRow("The record has been deleted.")
    return {}


def _pass_gates(row: Model, names: Collection[str] | None, stored: dict[str, Any] | None = None) -> None:
    """Check the status that a delegate's record.save() would write. Under the lock, only if something has changed."""
    edits = tracking.changed(row, tracking.attnames(type(row), names))
    moving, state = [name for name in statuses.columns_of(type(row)) if name in edits], vars(row._state)
    if not moving:
        return
    new = {name: row.__dict__[name] for name in moving}
    if stored is None or state.get(_PASSED) != ({name: stored[name] for name in moving}, new):
        old = step.check_save(row, edits)
        state[_PASSED] = {name: old.get(name) for name in moving}, new


def _columns_to_write(row: Model) -> list[str]:
    fields = tracking.columns(type(row))
    stamped = [name for name, field in fields.items() if getattr(field, "auto_now", False)]
    return [*tracking.changed(row, fields), *stamped]


def _after_write(
    row: Model, names: Collection[str] | None, before: dict[str, Any], created: set[Any], write: FlowWrite | None
) -> None:
    # Before the post_save receivers run, since what they change on the object is not stored.
    written = tracking.attnames(type(row), names)
    tracking.remember_written(row, written)
    now = _stored_statuses(row, before, written)
    moved = [name for name, value in now.items() if name in before and value != before[name]]
    kinds: frozenset[str] = _UPDATE
    if write and write.row is row:
        # However often the model's code saves the row, it is one write of the flow's.
        kinds, write.saves = frozenset() if write.saves else write.kinds, write.saves + 1
        now = tracking.remembered(row) | now
    raised = events.of_write(
        row, kinds, moved, created=created, origin=write.origin if write else None, values=now, is_saved=True
    )
    raised += soft_deletes.of_save(row, before, write.origin if write else None)
    if write:
        write.raised.append((Uncommitted(), raised))
    else:
        dispatch(raised)


def _stored_statuses(row: Model, before: dict[str, Any], written: Collection[str]) -> dict[str, Any]:
    """The statuses that the save has written. The object may hold an expression, or the value in another type."""
    model = type(row)
    held = {name: row.__dict__[name] for name in statuses.columns_of(model) if name in written and name in row.__dict__}
    if any(hasattr(value, "resolve_expression") for value in held.values()):
        return stale.read(model, row.pk, held) or {}
    fields = tracking.columns(model)
    return {
        name: before[name]
        if name in before and not differ(fields[name], value, before[name])
        else fields[name].to_python(value)
        for name, value in held.items()
    }
