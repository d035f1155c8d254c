"""Starts the processes whose trigger an event on a row matches.

What cannot be settled in the caller's transaction is inserted into the messages table, and a worker tries it again.
"""

from __future__ import annotations

from functools import partial
from typing import Any

from django.db.models import QuerySet

from flows.db.primary import atomic, execute
from flows.engine import cancelling, interpreter, matching, receivers, starts
from flows.engine.batch import Batch
from flows.engine.events import message_triggers
from flows.engine.events.delivery import writer_of
from flows.engine.inbox import post, repeat_notice, start_notice
from flows.exceptions import MissingCode
from flows.language.graph import Event, Process
from flows.models import Message, ProcessDefinition, ProcessInstance
from flows.models.definitions import graph_of
from flows.models.instances import LIVE
from flows.records import snapshots
from flows.records.events import PURGE, RecordEvent
from flows.records.rows import RowLocked, Rows
from flows.state import Notice

_ONCE = "INSERT INTO flows_started (record_model, record_key, process) VALUES (%s, %s, %s) ON CONFLICT DO NOTHING"


def fire(definition_id: int, process: Process, record_events: list[RecordEvent], rows: Rows) -> None:
    """Start an instance for each event that matches the trigger. No two of the events are on the same row."""
    if process.start_defect:
        stored = [matching.store(each, rows, writer_of(each)) for each in record_events if _is_first_delete(each, rows)]
        post([start_notice(process.name, event["key"], {"event": event}) for event in stored])
        return
    matched = [each for each in record_events if _matches(process, each, rows) and _is_first_delete(each, rows)]
    instances, trigger = _start(definition_id, process, matched, rows), process.trigger
    if trigger and (trigger.business_key if instances else trigger.when):
        started = {instance["record_key"]: instance["id"] for instance in instances}
        for event in record_events:
            if event.saved is not None:
                receivers.review(
                    event.source.model, partial(_review, definition_id, process, event, started.get(event.key))
                )


def retry(batch: Batch, message: Message, *, is_overdue: bool) -> bool:
    """Try a trigger on what was left for it, in the process's current version. False if it must be tried later.

    Once that `is_overdue`, a trigger that still cannot be read starts an instance that stalls at once.
    """
    current = ProcessDefinition.objects.current().filter(name=message.process, enabled=True)
    if (found := current.values_list("pk", "digest").first()) is None:
        return True
    definition_id, process, notice = found[0], graph_of(found[1]), message.notice
    if "message" in notice:
        return _retry_message(batch, definition_id, process, message, is_overdue=is_overdue)
    if process.start_defect and not (is_overdue and (process.record or "event" in notice)):
        return False
    rows = Rows(wait=False)
    if "after" in notice:
        _repeat(batch, definition_id, process, message, rows)
        return True
    # All of the record's events go together and in order, so that the first that matches starts the instance.
    kept = _kept_events(process.name, message.key)
    locked = list(kept.select_for_update(skip_locked=True))
    if len(locked) != kept.count():
        raise RowLocked
    for each in locked:
        if not _retry_event(definition_id, process, each.notice, rows):
            return False
        each.delete()
    return True


def keep_for_start(name: str, key: str, record_events: list[RecordEvent], rows: Rows) -> None:
    """Add the events to those on which the process's trigger has yet to be tried for this record."""
    for message in _kept_events(name, key).select_for_update():
        later = [matching.store(each, rows, writer_of(each)) for each in record_events]
        message.notice["since"] = [*message.notice.get("since", ()), *later]
        message.save(update_fields=["payload"])


def _kept_events(name: str, key: str) -> QuerySet[Message]:
    return Message.objects.filter(kind=Message.Kind.START, process=name, key=key, payload__has_key="event").order_by(
        "pk"
    )


def _retry_event(definition_id: int, process: Process, notice: Notice, rows: Rows) -> bool:
    if (record_event := matching.restore(notice["event"], Rows())) is None:
        return False
    if Event.DELETE in record_event.kinds:
        rows.add(snapshots.restore(record_event.source.model, notice["event"]["values"]))
    elif rows.lock_one(record_event.source.model, record_event.key) is None:
        return True
    for instance in (
        _start(definition_id, process, [record_event], rows) if _matches(process, record_event, rows) else ()
    ):
        change = {"kind": Message.Kind.CHANGE.value, "instance_id": instance["id"]}
        post([change | {"payload": {"event": event}} for event in notice.get("since", ())])
    return True


def _retry_message(batch: Batch, definition_id: int, process: Process, left: Message, *, is_overdue: bool) -> bool:
    """If no code reads the trigger, the message is kept, and an instance with no record stalls until some does."""
    is_done = message_triggers.retry(definition_id, process, left, is_overdue=is_overdue)
    stalled = left.notice.get("stalled")
    if is_done and stalled:
        own = Batch()
        for run in own.lock([stalled], with_records=False):
            if run.instance.is_live:
                cancelling.cancel(run, "The trigger can be read again, and has been tried on the message.")
        own.save()
    elif is_overdue and process.start_defect and not stalled:
        [instance] = starts.create(definition_id, process, [{"record_model": "", "business_key": left.key}])
        _stall([instance["id"]], f"{process.start_defect} The message is kept until the trigger can be read.")
        batch.inbox.change(left, payload=left.notice | {"stalled": instance["id"]})
    return is_done


def _matches(process: Process, record_event: RecordEvent, rows: Rows) -> bool:
    """Whether the event is one that starts the process. If the trigger cannot be read, any may be."""
    trigger = process.trigger
    if process.start_defect:
        return True
    if trigger is None or process.record is None or process.record.label != record_event.source.label:
        return False
    return trigger.event in record_event.kinds and record_event.matches(trigger.when, rows)


def _start(definition_id: int, process: Process, record_events: list[RecordEvent], rows: Rows) -> list[dict[str, Any]]:
    each = [
        {"record_model": record_event.source.label, **_instance_columns(process, record_event, rows)}
        for record_event in record_events
        if _may_start(process, record_event)
    ]
    instances = starts.create(definition_id, process, each)
    if instances and (defect := process.start_defect):
        _stall(
            [instance["id"] for instance in instances],
            f"{defect} Retry to run the process for this record all the same, or cancel.",
        )
    return instances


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


def _is_first_delete(record_event: RecordEvent, rows: Rows) -> bool:
    """False only for the second of two that delete a row at once, which waits here and finds it gone."""
    is_delete = Event.DELETE in record_event.kinds
    return not is_delete or rows.lock_one(record_event.source.model, record_event.key) is not None


def _may_start(process: Process, record_event: RecordEvent) -> bool:
    """Whether the record may have a new instance: once ever, or with `repeat` whenever it has no live one."""
    label, key = record_event.source.label, record_event.key
    if Event.DELETE in record_event.kinds:
        # A soft delete leaves the mark, so that deleting the row for good starts no second instance.
        is_first = record_event.source.deleted is None or execute(_ONCE, [label, key, process.name])
        return bool(is_first) or PURGE not in record_event.kinds
    if not (process.trigger and process.trigger.repeat):
        return bool(execute(_ONCE, [label, key, process.name]))
    # This cannot race, as the writer has locked the record.
    states = _states(process, label, key)
    if writer_of(record_event) in states:
        return False
    if is_live := any(state in LIVE for state in states.values()):
        post([repeat_notice(process.name, key, max(states))])
    return not is_live


def _states(process: Process, label: str, key: str) -> dict[int, str]:
    """The state of each of the process's instances for this record, by id."""
    instances = ProcessInstance.objects.filter(record_model=label, record_key=key, process=process.name)
    return dict(instances.values_list("pk", "state"))


def _repeat(batch: Batch, definition_id: int, process: Process, message: Message, rows: Rows) -> None:
    """Start the process again for a change, or have its live instance remember to do so when it ends."""
    record, trigger, after = process.record, process.trigger, message.notice["after"]
    if not (record and trigger and trigger.repeat) or rows.lock_one(record.model, message.key) is None:
        return
    states = _states(process, record.label, message.key)
    if max(states, default=0) > after:
        # An instance that started after the change has seen it.
        return
    if live := next((pk for pk, state in states.items() if state in LIVE), None):
        batch.lock({live} - batch.runs.keys(), with_records=False, wait=False)
        if live not in batch.runs or not batch.runs[live].instance.is_live:
            raise RowLocked
        batch.runs[live].remember({"again": after})
        return
    record_event = RecordEvent(source=record, key=message.key, kinds=frozenset({trigger.event}))
    if _matches(process, record_event, rows):
        _start(definition_id, process, [record_event], rows)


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


def _stall(instance_ids: list[int], reason: str) -> None:
    """Stall new instances whose trigger cannot be evaluated, so that an operator decides."""
    batch = Batch()
    for run in batch.lock(instance_ids, with_records=False):
        interpreter.stall(run, run.tokens[0], MissingCode(reason))
    batch.save()
