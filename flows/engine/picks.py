"""Finds and locks due tokens with their instances. Every round asks this, so it is spared the ORM."""

from __future__ import annotations

from collections.abc import Collection
from functools import cache
from typing import Any, NamedTuple

from django.db.models import F, QuerySet

from flows.models import ProcessInstance, Token, bulk
from flows.models.base import connection


class Pick(NamedTuple):
    token: Token
    instance: ProcessInstance
    digest: str


def longest_due(now: float, limit: int) -> list[Pick]:
    return _pick(f"token.due <= %s ORDER BY token.due LIMIT {limit:d}", now)


def due_in(instance_ids: Collection[int], now: float) -> list[Pick]:
    # "+ 0" keeps the planner off the index of due times, which would walk the whole backlog.
    return _pick(f"token.instance_id IN ({bulk.id_list(instance_ids)}) AND token.due + 0 <= %s", now)


def first_of(tokens: QuerySet[Token], limit: int) -> list[Pick]:
    joined = tokens.select_related("instance").annotate(digest=F("instance__definition__digest"))
    locked = joined.select_for_update(of=("instance", "self"), no_key=True, skip_locked=True)
    return [Pick(token, token.instance, token.digest) for token in locked[:limit]]


def _pick(condition: str, *params: Any) -> list[Pick]:
    database = connection()
    lock = " FOR NO KEY UPDATE OF instance, token SKIP LOCKED" if database.features.has_select_for_update else ""
    with database.cursor() as cursor:
        cursor.execute(f"{_select()} WHERE {condition}{lock}", params)
        rows = cursor.fetchall()
    width = len(bulk.columns_of(Token)) + 1
    tokens = bulk.objects(Token, [row[:width] for row in rows])
    instances = bulk.objects(ProcessInstance, [row[width:-1] for row in rows])
    return list(map(Pick, tokens, instances, [row[-1] for row in rows]))


@cache
def _select() -> str:
    columns = [
        f'{name}."{column}"'
        for name, model in (("token", Token), ("instance", ProcessInstance))
        for column in ("id", *bulk.columns_of(model))
    ]
    return (
        f"SELECT {', '.join(columns)}, (SELECT digest FROM flows_processdefinition WHERE id = instance.definition_id)"
        " FROM flows_token AS token JOIN flows_processinstance AS instance ON instance.id = token.instance_id"
    )
