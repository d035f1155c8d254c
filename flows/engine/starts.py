"""Creates instances, each with one token due at its first step."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any

from django.db.models import Model

from flows.db import clock, starts
from flows.db.primary import atomic, rows_of
from flows.engine import lines, receivers
from flows.language.graph import Process
from flows.records import tracking

LONGEST_KEY = 255


def create(
    definition_id: int, process: Process, each: Sequence[Mapping[str, Any]], *, if_current: str = ""
) -> list[dict[str, Any]]:
    """Create one instance for each mapping in `each`, all or none, and return their columns with their ids.

    `routines.START` describes the mappings' keys, and `if_current`, which only PostgreSQL honours.
    """
    if not each:
        return []
    if process.priority:
        each = [{"priority": process.priority, **own} for own in each]
    now = clock.now()
    record_model = process.record.label if process.record else ""
    common = {"definition_id": definition_id, "process": process.name, "record_model": record_model}
    started = {"started_at": clock.moment(now)}
    each = lines.assign(process, each) if process.one_at_a_time else each
    with atomic(savepoint=False) if process.one_at_a_time else nullcontext():
        ids = starts.insert(common, each, first_step=process.first, now=now, if_current=if_current)
        if ids and process.one_at_a_time:
            lines.join({pk: own.get("memory", {}).get("line") for pk, own in zip(ids, each, strict=True)})
    if not ids:
        return []
    receivers.announce(ids, now)
    return [{**common, **started, **own, "id": pk} for own, pk in zip(each, ids, strict=True)]


def keys_of(process: Process, key: str, record: Model) -> dict[str, str]:
    """Return the record key and business key. A blank business key first gets a timestamp, if the trigger asks."""
    field = process.trigger.business_key if process.trigger else None
    if field is None or process.trigger is None:
        return {"record_key": key, "business_key": key}
    value = getattr(record, field.attname)
    if not value and process.trigger.timestamp_key:
        value = f"{clock.local(clock.moment()):%Y%m%d%H%M%S}"
        rows_of(type(record)).filter(pk=record.pk).update(**{field.attname: value})
        setattr(record, field.attname, value)
        tracking.remember_written(record, [field.attname])
    return {"record_key": key, "business_key": key if value in (None, "") else str(value)[:LONGEST_KEY]}
