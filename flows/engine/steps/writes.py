"""Setter steps, which write to the record or to a row that it points at."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import Any

from django.db.models import DateTimeField, Field, IntegerField, Model

from flows import signals
from flows.db import clock
from flows.db.primary import atomic
from flows.engine import savepoints
from flows.engine.calls.failures import cut
from flows.engine.context import BatchContext
from flows.engine.run import Run
from flows.keys import key_of
from flows.language.graph import Computed, RowReference, Setter, Write
from flows.models import ProcessInstance, Token
from flows.records import writes
from flows.records.rows import Changes
from flows.state import RoutedError


def take(run: Run, token: Token, step: Write) -> None:
    message = apply(run, token, step.setter)
    # A receiver may have cancelled the instance.
    if run.has(token):
        run.go_on(token, message=message)


def apply(run: Run, token: Token, setter: Setter) -> str:
    """Make the setter's write, and return the message for the history."""
    rows, row = run.batch.rows, run.record
    assert row is not None
    if setter.hop:
        related = rows.follow(row, setter.hop)
        row = None if related is None else rows.lock_one(setter.target.model, key_of(related))
        if row is None:
            return f"Nothing was written: {setter.hop.name} is not set."
    changes = {field: _value(run, token, field, value) for field, value in setter.values.items()}
    write(run.batch, run.instance, row, changes)
    return ", ".join(f"{field.name} = {_shown(value)}" for field, value in setter.values.items())


def write(
    batch: BatchContext, instance: ProcessInstance, row: Model, changes: Changes, kinds: Iterable[str] = ()
) -> None:
    """Write to a locked row on a flow's behalf, and queue the events and signals that follow.

    `kinds` are events to raise besides those of any flow's write.
    """
    savepoint = partial(savepoints.confining, batch) if batch.in_worker else atomic
    written = writes.write(
        batch.rows, row, changes, origin=instance.pk, kinds=kinds, runs=batch.runs, savepoint=savepoint
    )
    batch.record_events += written.events
    for source, old, new in written.transitions:
        batch.pending.announce(signals.status_changed, source.model, record=row, old=old, new=new, instance=instance)


def _value(run: Run, token: Token, field: Field[Any, Any], value: Any) -> Any:
    """Resolve a setter's value: look up a related row, or compute `{now}`, `{error}` or `{errorCode}`."""
    if isinstance(value, RowReference):
        return run.batch.rows.find(field, value.value)
    if not isinstance(value, Computed):
        return value
    if value is Computed.NOW:
        now = run.batch.pending.moment
        return now if isinstance(field, DateTimeField) else clock.local(now).date()
    # There may be no error: a step on an error route can be reached the ordinary way too.
    error = token.data.get("error") or RoutedError(message="", code=None)
    if value is Computed.ERROR:
        return cut(error["message"], field.max_length)
    if isinstance(field, IntegerField):
        return 0 if error["code"] is None and not field.null else error["code"]
    return "" if error["code"] is None else cut(str(error["code"]), field.max_length)


def _shown(value: Any) -> str:
    if isinstance(value, Computed | RowReference):
        value = value.value
    return "(empty)" if value is None or value == "" else cut(str(value), 100)
