"""`Step`, the argument that a delegate is called with."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any, Generic, TypeVar

from asgiref.sync import sync_to_async
from django.db.models import Model

from flows.db.primary import alias, atomic, rows_of
from flows.engine import cancelling
from flows.engine.batch import Batch
from flows.engine.calls import claims
from flows.engine.events import delivery
from flows.engine.events.dispatching import dispatch
from flows.engine.steps import writes
from flows.exceptions import InvalidInput, MissingRow
from flows.models import ProcessInstance
from flows.records import tracking
from flows.records.rows import Changes, Rows, auto_now_stamps, forget_generated
from flows.registry import registry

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

    def update(self, **values: Any) -> None:
        """Write these columns of the record, and no others. A status passes the lifecycle and the gates."""
        if self.record is None or "snapshot" in self.instance.memory:
            raise InvalidInput(f"{self.instance.process} has no stored record to update.")
        statuses = {
            field: values.pop(name)
            for registration in registry.lineage_of(type(self.record))
            if (field := registration.status)
            for name in (field.name, field.attname)
            if name in values
        }
        if not statuses:
            self._write(values)
            return
        with atomic():
            self._write(values)
            self._write_statuses(statuses)

    async def aupdate(self, **values: Any) -> None:
        await sync_to_async(self.update)(**values)

    def _write(self, values: dict[str, Any]) -> None:
        """Write plain columns to the record's row and to `self.record`, and raise the events for any dates."""
        record = self.record
        if not values:
            return
        values = auto_now_stamps(record) | values
        rows_of(type(record)).filter(pk=record.pk).update(**values)
        for name, value in values.items():
            setattr(record, name, value)
        forget_generated(record)
        if computed := [name for name, value in values.items() if hasattr(value, "resolve_expression")]:
            record.refresh_from_db(alias(), fields=computed)
        written: dict[str, Any] = {name: record._meta.get_field(name) for name in values}
        tracking.remember_written(record, [column.attname for column in written.values()])
        dates = [column for column in written.values() if not getattr(column, "auto_now", False)]
        dispatch(writes.date_events(self.instance, record, dates))

    def _write_statuses(self, statuses: Changes) -> None:
        """Lock the record and write its statuses through the lifecycle and the gates."""
        batch = Batch()
        check_may_write_status(batch.rows)
        stored = batch.rows.lock_one(type(self.record), self.instance.record_key)
        if stored is None:
            raise MissingRow("The record has been deleted.")
        changes = {f: f.to_python(value.pk if isinstance(value, Model) else value) for f, value in statuses.items()}
        writes.write(batch, self.instance, stored, changes)
        dispatch(batch.save())
        for field, value in changes.items():
            setattr(self.record, field.attname, value)
        tracking.remember_written(self.record, [field.attname for field in changes])


def check_may_write_status(rows: Rows) -> None:
    """Lock the running delegate's record, and raise ClaimLost if its flow was aborted or its claim lost meanwhile."""
    here = delivery.calling.get()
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
