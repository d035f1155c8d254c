"""Starts the processes whose trigger an event matches."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from django.db.models import Model

from flows.engine import interpreter, starts
from flows.engine.batch import Batch, Happening
from flows.exceptions import MissingCode
from flows.language.graph import Condition, Event, Path, Process
from flows.models import ProcessInstance
from flows.models.base import connection
from flows.records import snapshots
from flows.records.rows import Rows


@dataclass(frozen=True)
class _RowScope:
    rows: Rows
    row: Model
    action: str | None = None

    @property
    def vars(self) -> Mapping[str, Any]:
        return {}

    def read(self, path: Path) -> Any:
        return self.rows.read(self.row, path)


def matches(when: Condition | None, rows: Rows, happening: Happening) -> bool:
    if when is None:
        return True
    row = stored_row(rows, happening)
    return row is not None and when.holds(_RowScope(rows, row))


def stored_row(rows: Rows, happening: Happening) -> Model | None:
    """Read back, since a saved object may hold expressions, unconverted text, or changes that were not saved."""
    return rows.load(happening.source.model, [happening.key]).get(happening.key)


def fire(definition_id: int, process: Process, happenings: list[Happening], rows: Rows) -> None:
    trigger = process.trigger
    defect = process.defect or (trigger and trigger.defect)
    particulars = [
        {"record_model": happening.source.label, **_particulars(process, happening, rows)}
        for happening in happenings
        if (defect or (trigger and matches(trigger.when, rows, happening))) and _is_first(process, happening)
    ]
    instances = starts.create(definition_id, process, particulars)
    if defect and instances:
        _stall([instance["id"] for instance in instances], defect)


def _is_first(process: Process, happening: Happening) -> bool:
    label, key = happening.source.label, happening.key
    if Event.DELETE in happening.events:
        return True
    if process.trigger and process.trigger.repeat:
        # The writer holds the record's lock, so nobody else is asking.
        return (
            not ProcessInstance.objects.live().filter(record_model=label, record_key=key, process=process.name).exists()
        )
    with connection().cursor() as cursor:
        cursor.execute(
            "INSERT INTO flows_started (record_model, record_key, process) VALUES (%s, %s, %s) ON CONFLICT DO NOTHING",
            [label, key, process.name],
        )
        return bool(cursor.rowcount)


def _particulars(process: Process, happening: Happening, rows: Rows) -> dict[str, Any]:
    field = process.trigger and process.trigger.business_key
    is_delete = Event.DELETE in happening.events
    row = stored_row(rows, happening) if field or is_delete else None
    if row is None:
        return {"record_key": happening.key, "business_key": happening.key}
    was = getattr(row, field.attname) if field else None
    particulars: dict[str, Any] = dict(starts.keys_of(process, happening.key, row))
    if field and happening.saved is not None and getattr(row, field.attname) != was:
        setattr(happening.saved, field.attname, getattr(row, field.attname))
    return particulars | {"memory": {"snapshot": snapshots.take(row)}} if is_delete else particulars


def _stall(instance_ids: list[int], defect: str) -> None:
    """Whether the process should run cannot be told. The save succeeds, and an operator decides."""
    batch = Batch()
    for run in batch.lock(instance_ids, with_records=False):
        error = MissingCode(f"{defect} Retry to run the process for this record all the same, or cancel.")
        interpreter.stall(run, run.tokens[0], error)
    batch.save()
