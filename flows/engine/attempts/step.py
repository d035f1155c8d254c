"""`Step`, the argument that a delegate is called with."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Mapping
from contextlib import nullcontext
from functools import partial
from typing import Any, Generic, TypeVar

from asgiref.sync import sync_to_async
from django.core.exceptions import FieldError
from django.db import transaction
from django.db.models import Model

from flows import signals
from flows.db.primary import alias, atomic, connection, rows_of
from flows.engine import cancelling
from flows.engine.calls import claims
from flows.engine.calls.current import check_thread, current_call
from flows.engine.events.dispatching import dispatch
from flows.exceptions import InvalidInput, MissingRow
from flows.keys import key_of
from flows.models import ProcessInstance
from flows.records import events, stale, statuses, tracking, writes
from flows.records.rows import Changes, Rows, auto_now_stamps
from flows.registry import concrete, registry

Record = TypeVar("Record", bound=Model)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Step(Generic[Record]):
    #: The step's name.
    name: str
    #: Never saved for you. Its save() writes only what you changed. None in a process that has no record.
    record: Record
    instance: ProcessInstance
    #: The step's `fields`.
    fields: Mapping[str, Any]
    #: What you set here is stored with the step's completion.
    vars: dict[str, Any] = dataclasses.field(repr=False)
    #: Counts from 1.
    attempt: int
    #: The same for every attempt on one visit of the step.
    idempotency_key: str
    #: In an undo, the idempotency key of the call to undo.
    undoes: str | None = None
    #: In an undo, that call may or may not have done its work.
    outcome_unknown: bool = False

    def update(self, **values: Any) -> None:
        """Store these values, and no other change made to `record`. A status passes the lifecycle and the gates."""
        if self.record is None or "snapshot" in self.instance.memory:
            raise InvalidInput(f"{self.instance.process} has no stored record to update.")
        if not values:
            return
        check_thread(self.record)
        model = type(self.record)
        changes = {_column(model, name): value for name, value in values.items()}
        has_status = not {field.attname for field in changes}.isdisjoint(statuses.columns_of(model))
        if has_status or writes.needs_save(model, changes):
            # The savepoint lets go of the lock if the write is refused.
            with atomic():
                self._write_locked(changes, has_status=has_status)
        else:
            with nullcontext() if connection().in_atomic_block else atomic():
                self._write_directly(values, changes)

    async def aupdate(self, **values: Any) -> None:
        await sync_to_async(self.update)(**values)

    def _write_directly(self, values: dict[str, Any], changes: Changes) -> None:
        """Use one UPDATE, where there is no rule to pass and no code that would notice a save()."""
        record = self.record
        values = auto_now_stamps(record) | values
        rows_of(type(record)).filter(pk=record.pk).update(**values)
        for name, value in values.items():
            setattr(record, name, value)
        tracking.forget_generated(record)
        if computed := [name for name, value in values.items() if hasattr(value, "resolve_expression")]:
            record.refresh_from_db(alias(), fields=computed)
        tracking.remember_written(record, tracking.attnames(type(record), values))
        dispatch(events.of_write(record, events.written(changes), origin=self.instance.pk))

    def _write_locked(self, values: Changes, *, has_status: bool) -> None:
        """Write to a locked copy of the record, as a setter does, and then bring `self.record` up to date."""
        record, rows = self.record, Rows()
        if has_status:
            check_may_write_status(rows)
        row = rows.lock_one(registry.models[self.instance.record_model].model, self.instance.record_key)
        if row is None:
            raise MissingRow("The record has been deleted.")
        written = writes.write(rows, row, writes.evaluated(row, values), origin=self.instance.pk, savepoint=nullcontext)
        rows.flush()
        dispatch(written.events)
        for source, old, new in written.transitions if signals.status_changed.receivers else ():
            named = {"record": row, "old": old, "new": new, "instance": self.instance}
            transaction.on_commit(partial(signals.status_changed.send_robust, source.model, **named), using=alias())
        stale.take_over(record, row, [field.attname for field in values], is_tracked=rows.has_saved)


def check_save(record: Model, edits: Collection[str]) -> dict[str, Any]:
    """Raise if a delegate may not save the status that it has set on its record. Returns the stored statuses."""
    with atomic():
        rows = Rows()
        check_may_write_status(rows)
        row = rows.lock_one(concrete(type(record)), key_of(record))
        if row is None:
            return {}
        columns = tracking.columns(type(record))
        changes = writes.evaluated(row, {columns[name]: record.__dict__[name] for name in edits})
        statuses.check(rows, statuses.moves(row, changes), changes)
        return statuses.values_of(row)


def check_may_write_status(rows: Rows) -> None:
    """Lock the running delegate's record, and raise ClaimLost if its flow was aborted or its claim lost meanwhile."""
    here = current_call.get()
    if here is None or (registration := here.claim.process.record) is None:
        return
    claim = here.claim
    stored = rows.lock_one(registration.model, claim.instance.record_key)
    # An aborting status is expected after the instance has ended, as in an undo, or if this delegate set it.
    is_exempt = not claim.instance.is_live or here.aborts
    if not is_exempt and stored is not None and cancelling.reason_to_abort(claim.process, rows, stored):
        raise claims.lost(claim)
    if not here.is_atomic and not claims.is_held(claim):
        raise claims.lost(claim)
    # An interrupted call keeps its claim, but the record's status is no longer the flow's to set.
    if claim.call.failure.undo and claims.has_ended(claim):
        raise claims.lost(claim)


def _column(model: type[Model], name: str) -> Any:
    field = model._meta.get_field(name)
    if field not in tracking.columns(model).values():
        raise FieldError(f"step.update() cannot write {model.__name__}.{name}, which is not one of its columns.")
    return field
