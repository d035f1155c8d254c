"""Creates instances, each with one token due at its first step."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from django.db.models import Model

from flows import signals
from flows.language.graph import Process
from flows.models import ProcessInstance, Token, bulk, clock
from flows.models.base import atomic, connection, rows_of
from flows.models.tokens import nonce
from flows.records import memory

LONGEST_KEY = 255


def create(
    definition_id: int, process: Process, particulars: Sequence[Mapping[str, Any]], *, if_current: str = ""
) -> list[dict[str, Any]]:
    """All or none. Each of `particulars` holds the same columns. Returns the instances' columns, with their ids.

    On PostgreSQL, `if_current` takes the definition's digest, and creates nothing unless that is current and on.
    """
    if not particulars:
        return []
    now, database = clock.now(), connection()
    record_model = process.record.label if process.record else ""
    common = {"definition_id": definition_id, "process": process.name, "record_model": record_model}
    started = {"started_at": clock.moment(now)}
    if database.vendor == "postgresql":
        with database.cursor() as cursor:
            statement = _statement(tuple(common.items()), process.first, tuple(particulars[0]), if_current)
            cursor.execute(statement, {"given": bulk.to_json(particulars), "now": now})
            ids = sorted(pk for (pk,) in cursor.fetchall())
        if not ids:
            return []
    else:
        with atomic(savepoint=False):
            ids = bulk.insert(ProcessInstance, [{**common, **started, **own} for own in particulars])
            token = {"step": process.first, "due": now, "since": now}
            bulk.insert(Token, [{**token, "instance_id": pk, "visit": nonce()} for pk in ids])
    signals.work_due.send(Token, at=now)
    return [{**common, **started, **own, "id": pk} for own, pk in zip(particulars, ids, strict=True)]


@lru_cache(maxsize=256)
def _statement(common: tuple[tuple[str, Any], ...], first_step: str, own_columns: tuple[str, ...], digest: str) -> str:
    """Both inserts as one statement, which needs no transaction around it, with its constants written in."""
    instance = bulk.literals(bulk.defaults_of(ProcessInstance) | dict(common))
    instance |= {column: f"own ->> '{column}'" for column in own_columns}
    instance |= {column: f"own -> '{column}'" for column in own_columns if column in ("vars", "memory")}
    instance["started_at"] = "to_timestamp(%(now)s)"
    token = bulk.literals(bulk.defaults_of(Token) | {"step": first_step})
    token |= {"instance_id": "id", "due": "%(now)s", "since": "%(now)s"}
    token["visit"] = "replace(gen_random_uuid()::text, '-', '')"
    condition = ""
    if digest:
        is_it = f"id = {instance['definition_id']} AND digest = '{digest}'"
        condition = f"WHERE (SELECT is_current AND enabled FROM flows_processdefinition WHERE {is_it})"
    return (
        f"WITH made AS (INSERT INTO flows_processinstance ({', '.join(instance)})"
        f" SELECT {', '.join(instance.values())} FROM jsonb_array_elements(%(given)s) AS own {condition} RETURNING id)"
        f" INSERT INTO flows_token ({', '.join(token)})"
        f" SELECT {', '.join(token.values())} FROM made RETURNING instance_id"
    )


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
