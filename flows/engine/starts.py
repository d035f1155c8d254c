"""Creates instances, each with one token due at its first step."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from django.db.models import Model
from django.utils import timezone

from flows import signals
from flows.language.graph import Process
from flows.models import ProcessInstance, Token, bulk, clock
from flows.models.base import rows_of
from flows.models.tokens import nonce
from flows.records import memory


def create(definition_id: int, process: Process, particulars: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """`particulars` holds each instance's own columns. Returns the instances' columns, with their ids."""
    if not particulars:
        return []
    now = clock.now()
    common = {
        "definition_id": definition_id,
        "process": process.name,
        "record_model": process.record.label if process.record else "",
        "started_at": clock.moment(now),
    }
    instances = [{**common, **own} for own in particulars]
    token = {"step": process.first, "due": now, "since": now, "moves": 1}
    for instance, pk in zip(instances, bulk.insert(ProcessInstance, instances), strict=True):
        instance["id"] = pk
    bulk.insert(Token, [{**token, "instance_id": instance["id"], "visit": nonce()} for instance in instances])
    signals.work_due.send(Token, at=now)
    return instances


def keys_of(process: Process, key: str, record: Model) -> dict[str, str]:
    """The record's key and business key. A blank business key is filled first, where the trigger says so."""
    field = process.trigger.business_key if process.trigger else None
    if field is None or process.trigger is None:
        return {"record_key": key, "business_key": key}
    value = getattr(record, field.attname)
    if not value and process.trigger.timestamp_key:
        now = clock.moment()
        value = f"{now.astimezone(timezone.get_default_timezone()) if now.tzinfo else now:%Y%m%d%H%M%S}"
        rows_of(type(record)).filter(pk=record.pk).update(**{field.attname: value})
        setattr(record, field.attname, value)
        memory.remember_written(record, [field.attname])
    return {"record_key": key, "business_key": key if value in (None, "") else str(value)}
