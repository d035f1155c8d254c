"""Setter steps, which write to the record or to a row that it points at."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from django.db.models import DateField, DateTimeField, Field, IntegerField, Model

from flows import signals
from flows.db import clock
from flows.engine.calls.failures import cut
from flows.engine.context import BatchContext
from flows.engine.run import Run
from flows.keys import key_of, key_text
from flows.language.graph import Computed, Event, RowReference, Setter, Write
from flows.models import ProcessInstance, Token
from flows.records import statuses
from flows.records.events import DATE_WRITTEN, RecordEvent
from flows.records.rows import Changes
from flows.registry import Registration, registry
from flows.state import RoutedError


def take(run: Run, token: Token, step: Write) -> None:
    run.go_on(token, message=apply(run, token, step.setter))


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


def write(batch: BatchContext, instance: ProcessInstance, row: Model, changes: Changes) -> None:
    """Write to a locked row on a flow's behalf, and queue the events and signals that follow."""
    for source, old, new in statuses.write(batch.rows, row, changes):
        batch.record_events.append(_event(source, row, Event.TRANSITION, instance))
        batch.pending.announce(signals.status_changed, source.model, record=row, old=old, new=new, instance=instance)
    batch.record_events += date_events(instance, row, changes)


def date_events(instance: ProcessInstance, row: Model, written: Iterable[Any]) -> list[RecordEvent]:
    """Return the events that make timers read their dates again, if any written field is a date."""
    if not any(isinstance(field, DateField) for field in written):
        return []
    return [_event(source, row, DATE_WRITTEN, instance) for source in registry.lineage_of(type(row))]


def _event(source: Registration, row: Model, event: str, instance: ProcessInstance) -> RecordEvent:
    key = key_text(source.model, getattr(row, source.model._meta.pk.attname))
    return RecordEvent(source=source, key=key, kinds=frozenset({event}), origin=instance.pk, values=dict(row.__dict__))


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
