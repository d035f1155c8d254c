"""A flow's write to a locked row. It passes the rules, and then joins a batched UPDATE or goes through the model."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any, NamedTuple

from django.db.models import ExpressionWrapper, Field, FileField, Model

from flows.db import statements
from flows.db.primary import alias, atomic, rows_of
from flows.records import events, observers, saving, statuses, tracking
from flows.records.events import RecordEvent
from flows.records.rows import Changes, Rows
from flows.records.values import differ
from flows.registry import Registration, is_protected, registry


class Transition(NamedTuple):
    registration: Registration
    old: Any
    new: Any


class Written(NamedTuple):
    events: list[RecordEvent]
    transitions: list[Transition]


def write(
    rows: Rows,
    row: Model,
    changes: Changes,
    *,
    origin: int,
    kinds: Iterable[str] = (),
    runs: Mapping[int, Any] | None = None,
    savepoint: Callable[[], AbstractContextManager[Any]] = atomic,
) -> Written:
    """Change the row, or raise and change nothing. The caller dispatches the events.

    `origin`, `kinds` and `runs` are described in `FlowWrite`. `savepoint` surrounds a write that is made at once.
    """
    kinds, before = events.written(changes).union(kinds), statuses.values_of(row)
    moves = statuses.moves(row, changes)
    mover = _mover(row, moves) if moves else None
    if mover or needs_save(type(row), changes):
        # The model's code gets an object of its own, so each write looks to it like one load and one save().
        subject = mover.row if mover else row
        own = tracking.as_loaded(type(subject), subject.__dict__)
        if deferred := own.get_deferred_fields() & tracking.columns(type(own)).keys():
            # The batch left them unread for their size, and save() would not store what a receiver does to them.
            own.refresh_from_db(alias(), fields=deferred)
        flow_write = saving.FlowWrite(row=own, origin=origin, kinds=kinds, runs=runs or {})
        rows.flush()
        with savepoint():
            statuses.check(rows, moves, changes)
            rows.has_saved = True
            saving.save(flow_write, changes, mover.registration if mover else None)
        stored, earlier = tracking.remembered(own), dict(row.__dict__)
        rows.take(row, stored)
        # The model's code may have written other rows, or stored an expression whose result is not known here.
        is_unsure = any(name in own.__dict__ and name not in stored for name in tracking.columns(type(own)))
        if flow_write.statements or is_unsure:
            rows.outdate(lambda model: is_unsure or statements.may_write(flow_write.statements, model))
            rows.catch_up(row)
        raised = [_with_derived(event, row, earlier) for event in flow_write.events]
    else:
        # After a save(), a write that failed at the end of the batch would take that save with it.
        with savepoint() if rows.has_saved else nullcontext():
            statuses.check(rows, moves, changes)
            if rows.has_saved:
                rows.update([row], changes)
        rows.change(row, changes, is_written=rows.has_saved)
        raised = events.of_write(row, kinds, statuses.moved(row, before), origin=origin, values=dict(row.__dict__))
    transitions = [
        Transition(move.registration, move.old, new)
        for move in moves
        if move.registration.declarations and (new := getattr(row, move.column.attname)) != move.old
    ]
    return Written(raised, transitions)


def needs_save(model: type[Model], columns: Iterable[Field[Any, Any]]) -> bool:
    """Whether an UPDATE would not do. A file field stores its upload as it is saved, and a protected one may object."""
    # The save hooks hear a soft delete.
    marks = [source.deleted for source, _ in registry.family_of(model) if source.deleted]
    return observers.is_observed(model) or any(
        isinstance(each, FileField) or is_protected(each) or each in marks for each in columns
    )


def evaluated(row: Model, values: Changes) -> Changes:
    """Turn a delegate's values for a locked row into those that the columns will hold, for gates and receivers."""
    computed = {field: value for field, value in values.items() if hasattr(value, "resolve_expression")}
    changes = {
        field: field.to_python(getattr(value, field.target_field.attname) if isinstance(value, Model) else value)  # type: ignore[attr-defined]
        for field, value in values.items()
        if field not in computed
    }
    if computed:
        expressions = (ExpressionWrapper(value, output_field=field) for field, value in computed.items())
        changes.update(zip(computed, rows_of(type(row)).values_list(*expressions).get(pk=row.pk), strict=True))
    return changes


def _with_derived(event: RecordEvent, row: Model, earlier: Mapping[str, Any]) -> RecordEvent:
    """Add to the write's own event what the model's code has derived, perhaps after the save that raised it."""
    if events.WRITTEN not in event.kinds:
        return event
    # Each later change of status has an event of its own.
    fields, skipped = tracking.columns(type(row)), statuses.columns_of(type(row))
    derived = {
        name: value
        for name, value in row.__dict__.items()
        if name in fields
        and name not in skipped
        and (name not in earlier or differ(fields[name], value, earlier[name]))
    }
    kinds = event.kinds | events.written(fields[name] for name in derived if name in earlier)
    return replace(event, kinds=kinds, values={**event.values, **derived})


def _mover(row: Model, moves: list[statuses.Move]) -> statuses.Move | None:
    """The move whose `set_status` makes the write: the row's own class's, unless a child's table brings another."""
    movers = [move for move in moves if move.registration.set_status]
    own = next((move for move in movers if move.row is row), None)
    inherited = [move.registration.set_status for move in movers if move.row is row]
    return next((move for move in movers if move.registration.set_status not in inherited), own)
