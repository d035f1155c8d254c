"""Setters."""

from __future__ import annotations

from typing import Any

from django.db.models import DateTimeField, Field, IntegerField, Model
from django.utils import timezone

from flows import signals
from flows.engine.batch import Happening
from flows.engine.failures import cut
from flows.engine.run import Run
from flows.language.graph import Computed, Event, RowReference, Setter, Write
from flows.models import Token
from flows.models.instances import key_of
from flows.records import statuses
from flows.records.rows import Changes
from flows.registry import Registration

_TRANSITION = frozenset({Event.TRANSITION})


def take(run: Run, token: Token, step: Write) -> None:
    run.go_on(token, message=apply(run, token, step.setter))


def apply(run: Run, token: Token, setter: Setter) -> str:
    """Returns what the history should say."""
    rows, row = run.batch.rows, run.record
    assert row is not None
    if setter.hop:
        related = rows.follow(row, setter.hop)
        row = None if related is None else rows.lock_one(setter.target.model, key_of(related))
        if row is None:
            return f"Nothing was written: {setter.hop.name} is not set."
    write(run, setter.target, row, {field: _value(run, token, field, value) for field, value in setter.values.items()})
    return ", ".join(f"{field.name} = {_shown(value)}" for field, value in setter.values.items())


def write(run: Run, target: Registration, row: Model, changes: Changes) -> None:
    batch = run.batch
    if transition := statuses.write(batch.rows, target, row, changes):
        old, new = transition
        batch.happenings.append(Happening(source=target, key=str(row.pk), events=_TRANSITION, origin=run.instance.pk))
        batch.journal.announce(
            signals.status_changed, target.model, record=row, old=old, new=new, instance=run.instance
        )


def _value(run: Run, token: Token, field: Field[Any, Any], value: Any) -> Any:
    if isinstance(value, RowReference):
        return run.batch.rows.find(field, value.value)
    if not isinstance(value, Computed):
        return value
    if value is Computed.NOW:
        now = run.batch.journal.moment
        if isinstance(field, DateTimeField):
            return now
        return (now.astimezone(timezone.get_default_timezone()) if now.tzinfo else now).date()
    # A step that an error route reaches may be reached the ordinary way too.
    error = token.data.get("error", {"message": "", "code": None})
    if value is Computed.ERROR:
        return cut(error["message"], field.max_length)
    if isinstance(field, IntegerField):
        return 0 if error["code"] is None and not field.null else error["code"]
    return "" if error["code"] is None else cut(str(error["code"]), field.max_length)


def _shown(value: Any) -> str:
    if isinstance(value, Computed | RowReference):
        value = value.value
    return "(empty)" if value is None or value == "" else cut(str(value), 100)
