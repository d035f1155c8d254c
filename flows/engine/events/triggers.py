"""Starts the processes whose trigger an event matches."""

from __future__ import annotations

from functools import partial
from typing import Any

from django.db.models import Q

from flows.db.primary import atomic, execute
from flows.engine import interpreter, receivers, starts
from flows.engine.batch import Batch
from flows.exceptions import MissingCode
from flows.language.graph import Event, Process
from flows.models import ProcessInstance
from flows.models.instances import LIVE
from flows.records import snapshots
from flows.records.events import RecordEvent
from flows.records.rows import Rows


def fire(definition_id: int, process: Process, record_events: list[RecordEvent], rows: Rows) -> None:
    """Start an instance for each event that matches the trigger. No two of the events are on the same row."""
    trigger = process.trigger
    defect = process.defect or (trigger and trigger.defect)
    each = [
        {"record_model": record_event.source.label, **_instance_columns(process, record_event, rows)}
        for record_event in record_events
        if (defect or (trigger and record_event.matches(trigger.when, rows)))
        and _may_start(process, record_event, rows)
    ]
    instances = starts.create(definition_id, process, each)
    if defect and instances:
        _stall([instance["id"] for instance in instances], defect)
    elif trigger and (trigger.business_key if instances else trigger.when):
        started = {instance["record_key"]: instance["id"] for instance in instances}
        for event in record_events:
            if event.saved is not None:
                receivers.review(
                    event.source.model, partial(_review, definition_id, process, event, started.get(event.key))
                )


def _review(definition_id: int, process: Process, record_event: RecordEvent, instance_id: int | None) -> None:
    """Look at a saved row again, for what its post_save receivers have filled in: a business key, or a match."""
    with atomic(savepoint=False):
        rows = Rows()
        if rows.lock_one(record_event.source.model, record_event.key) is None:
            return
        if instance_id is None:
            fire(definition_id, process, [record_event], rows)
        else:
            ProcessInstance.objects.filter(pk=instance_id).update(**_instance_columns(process, record_event, rows))


def _may_start(process: Process, record_event: RecordEvent, rows: Rows) -> bool:
    """Whether the record may have a new instance: once ever, or with `repeat` whenever it has no live one."""
    label, key = record_event.source.label, record_event.key
    if Event.DELETE in record_event.kinds:
        # Of two that delete it at once, the second waits here and finds it gone.
        return rows.lock_one(record_event.source.model, key) is not None
    if process.trigger and process.trigger.repeat:
        # This cannot race, as the writer has locked the record. The instance that made the write counts as live.
        instances = ProcessInstance.objects.filter(record_model=label, record_key=key, process=process.name)
        return not instances.filter(Q(state__in=LIVE) | Q(pk=record_event.origin)).exists()
    once = "INSERT INTO flows_started (record_model, record_key, process) VALUES (%s, %s, %s) ON CONFLICT DO NOTHING"
    return bool(execute(once, [label, key, process.name]))


def _instance_columns(process: Process, record_event: RecordEvent, rows: Rows) -> dict[str, Any]:
    """Return the new instance's keys, and for a delete a snapshot of the record."""
    field = process.trigger and process.trigger.business_key
    is_delete = Event.DELETE in record_event.kinds
    row = record_event.row(rows) if field or is_delete else None
    if row is None:
        return {"record_key": record_event.key, "business_key": record_event.key}
    was = getattr(row, field.attname) if field else None
    columns: dict[str, Any] = dict(starts.keys_of(process, record_event.key, row))
    if field and record_event.saved is not None and getattr(row, field.attname) != was:
        setattr(record_event.saved, field.attname, getattr(row, field.attname))
    return columns | {"memory": {"snapshot": snapshots.take(row)}} if is_delete else columns


def _stall(instance_ids: list[int], defect: str) -> None:
    """Stall new instances whose trigger cannot be evaluated, so that the save succeeds and an operator decides."""
    batch = Batch()
    for run in batch.lock(instance_ids, with_records=False):
        error = MissingCode(f"{defect} Retry to run the process for this record all the same, or cancel.")
        interpreter.stall(run, run.tokens[0], error)
    batch.save()
