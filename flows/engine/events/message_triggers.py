"""Starts the processes whose `onMessage` trigger names a message."""

from __future__ import annotations

from typing import Any

from flows.db import clock
from flows.engine import starts
from flows.engine.inbox import post, start_notice
from flows.keys import key_of
from flows.language.graph import Event, Process
from flows.models import Listener, Message
from flows.records.events import RecordEvent
from flows.records.lookup import rows_with
from flows.records.rows import Rows


def fire(definition_id: int, process: Process, message: Message) -> bool:
    """Start an instance for a message, and return whether one was. Its record, or newer code, may be yet to come."""
    started = _start(definition_id, process, message.key, message.payload)
    if started is None:
        post([start_notice(process.name, message.key, {"message": message.pk, "payload": message.payload})])
    return bool(started)


def mark_taken(message: Message) -> None:
    """Record that a message has started an instance. If any process has a wait for it, that may take it too."""
    columns: dict[str, Any] = {"taken": clock.now()}
    if not Listener.objects.filter(model=message.name, event=Event.MESSAGE, starts=None).exists():
        columns |= {"address": None, "payload": None, "due": None}
    Message.objects.filter(pk=message.pk).update(**columns)
    vars(message).update(columns)


def retry(definition_id: int, process: Process, left: Message, *, is_overdue: bool) -> bool:
    """Try the trigger again, and return False if it must be tried later. A missing record is given up when overdue."""
    started = _start(definition_id, process, left.key, left.notice["payload"])
    if started and (sent := Message.objects.untaken().filter(pk=left.notice["message"]).first()):
        mark_taken(sent)
    return started is not None or (is_overdue and not process.start_defect)


def _start(definition_id: int, process: Process, key: str, payload: Any) -> bool | None:
    """Return whether an instance was started, or None if this code cannot read the trigger or find one record."""
    trigger = process.trigger
    if process.start_defect:
        return None
    if trigger is None or not trigger.message:
        return False
    columns: dict[str, Any] = {"business_key": key}
    if process.record:
        model = process.record.model
        found = rows_with(model, trigger.business_key or model._meta.pk, key)
        if len(found) != 1:
            return None
        rows, record_key = Rows(), key_of(found[0])
        rows.add(found[0])
        if not RecordEvent(source=process.record, key=record_key, kinds=frozenset()).matches(trigger.when, rows):
            return False
        columns = dict(starts.keys_of(process, record_key, found[0]))
    starts.create(definition_id, process, [columns | ({"vars": {trigger.into: payload}} if trigger.into else {})])
    return True
