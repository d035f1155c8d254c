"""Creates instances, each with one token due at its first step."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from django.db.models import Model

from flows import signals
from flows.language.graph import Process
from flows.models import ProcessInstance, Token, bulk, clock
from flows.models.base import atomic, connection, fetch, rows_of
from flows.models.tokens import nonce
from flows.records import memory

LONGEST_KEY = 255


def create(
    definition_id: int, process: Process, particulars: Sequence[Mapping[str, Any]], *, if_current: str = ""
) -> list[dict[str, Any]]:
    """All or none. Returns the instances' columns, with their ids.

    See `routines.START` for the keys of `particulars`, and for `if_current`, which counts only on PostgreSQL.
    """
    if not particulars:
        return []
    now = clock.now()
    record_model = process.record.label if process.record else ""
    common = {"definition_id": definition_id, "process": process.name, "record_model": record_model}
    started = {"started_at": clock.moment(now)}
    if connection().vendor == "postgresql":
        given = [definition_id, process.name, record_model, process.first, bulk.to_json(particulars), now, if_current]
        ids = sorted(pk for (pk,) in fetch("SELECT flows_start(%s, %s, %s, %s, %s, %s, %s)", given))
        if not ids:
            return []
    else:
        with atomic(savepoint=False):
            ids = bulk.insert(ProcessInstance, [{**common, **started, **own} for own in particulars])
            token = {"step": process.first, "due": now, "since": now}
            bulk.insert(Token, [{**token, "instance_id": pk, "visit": nonce()} for pk in ids])
    signals.work_due.send(Token, at=now)
    return [{**common, **started, **own, "id": pk} for own, pk in zip(particulars, ids, strict=True)]


def keys_of(process: Process, key: str, record: Model) -> dict[str, str]:
    """The record's key and business key. A blank business key is filled first, where the trigger says so."""
    field = process.trigger.business_key if process.trigger else None
    if field is None or process.trigger is None:
        return {"record_key": key, "business_key": key}
    value = getattr(record, field.attname)
    if not value and process.trigger.timestamp_key:
        value = f"{clock.local(clock.moment()):%Y%m%d%H%M%S}"
        rows_of(type(record)).filter(pk=record.pk).update(**{field.attname: value})
        setattr(record, field.attname, value)
        memory.remember_written(record, [field.attname])
    return {"record_key": key, "business_key": key if value in (None, "") else str(value)[:LONGEST_KEY]}
