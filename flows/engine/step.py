"""What a delegate is given."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar, cast

from asgiref.sync import sync_to_async
from django.db import transaction
from django.db.models import Model

from flows import signals
from flows.engine import events
from flows.engine.batch import Happening
from flows.exceptions import InvalidInput, MissingRow
from flows.language.graph import Event
from flows.models import ProcessInstance
from flows.models.base import alias, atomic, rows_of
from flows.records import memory, statuses
from flows.records.rows import Rows, auto_now_fields
from flows.registry import Registration, registry

Record = TypeVar("Record", bound=Model)


@dataclass(frozen=True, kw_only=True)
class Step(Generic[Record]):
    #: The step's name.
    name: str
    #: Never saved for you. Its save() writes only what you changed. None in a process that has no record.
    record: Record
    instance: ProcessInstance
    #: The step's `fields`.
    fields: Mapping[str, Any]
    #: What you set here is stored with the step's completion.
    vars: dict[str, Any]
    #: Counts from 1.
    attempt: int
    #: The same for every attempt on one visit of the step.
    idempotency_key: str
    #: In an undo, the idempotency key of the call to undo.
    undoes: str | None = None

    def update(self, **values: Any) -> None:
        """Write these columns of the record, and no others. A status passes the lifecycle and the gates."""
        registration = registry.models.get(self.instance.record_model)
        if registration is None or "snapshot" in self.instance.memory:
            raise InvalidInput(f"{self.instance.process} has no stored record to update.")
        status = registration.status
        names = [name for name in values if status and name in (status.name, status.attname)]
        if not names:
            self._write(values)
            return
        with atomic():
            new = values.pop(names[0])
            self._write(values)
            self._write_status(registration, new.pk if isinstance(new, Model) else new)

    async def aupdate(self, **values: Any) -> None:
        await sync_to_async(self.update)(**values)

    def _write(self, values: dict[str, Any]) -> None:
        record = self.record
        if not values:
            return
        values = {field.attname: field.pre_save(record, False) for field in auto_now_fields(type(record))} | values
        rows_of(type(record)).filter(pk=record.pk).update(**values)
        for name, value in values.items():
            setattr(record, name, value)
        if computed := [name for name, value in values.items() if hasattr(value, "resolve_expression")]:
            record.refresh_from_db(alias(), fields=computed)
        memory.remember(record, [cast(Any, record._meta.get_field(name)).attname for name in values])

    def _write_status(self, registration: Registration, value: Any) -> None:
        rows, field, key = Rows(), registration.status, self.instance.record_key
        assert field is not None
        stored = rows.lock_one(registration.model, key)
        if stored is None:
            raise MissingRow("The record has been deleted.")
        transition = statuses.write(rows, registration, stored, {field: field.to_python(value)})
        rows.flush()
        setattr(self.record, field.attname, getattr(stored, field.attname))
        memory.remember(self.record, [field.attname])
        if transition:
            changed = frozenset({Event.TRANSITION})
            events.dispatch([Happening(source=registration, key=key, events=changed, origin=self.instance.pk)])
            named = {"record": stored, "old": transition[0], "new": transition[1], "instance": self.instance}
            transaction.on_commit(partial(signals.status_changed.send_robust, registration.model, **named), alias())
