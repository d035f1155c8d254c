"""Finds and locks tokens and their instances. Every round and operation asks this, so it is spared the ORM."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from functools import cache
from typing import Any, NamedTuple

from django.db.models import F, Model, QuerySet

from flows.models import ProcessInstance, Token, bulk
from flows.models.base import connection, fetch

# A subquery, since a join would lose an instance that is migrated while we wait for it.
_DIGEST = "(SELECT digest FROM flows_processdefinition WHERE id = instance.definition_id)"


class Pick(NamedTuple):
    token: Token
    instance: ProcessInstance
    digest: str


def longest_due(now: float, limit: int) -> list[Pick]:
    return _pick(f"token.due <= {now!r} ORDER BY token.due LIMIT {limit:d}")


def due_in(instance_ids: Collection[int], now: float) -> list[Pick]:
    # "+ 0" keeps the planner off the index of due times, which would walk the whole backlog.
    return _pick(f"token.instance_id IN ({bulk.id_list(instance_ids)}) AND token.due + 0 <= {now!r}")


def first_of(tokens: QuerySet[Token], limit: int) -> list[Pick]:
    joined = tokens.select_related("instance").annotate(digest=F("instance__definition__digest"))
    locked = joined.select_for_update(of=("instance", "self"), no_key=True, skip_locked=True)
    return [Pick(token, token.instance, token.digest) for token in locked[:limit]]


def instances(ids: Collection[int]) -> list[tuple[ProcessInstance, str]]:
    """With their definitions' digests. This waits for its locks, as does `tokens_of`."""
    rows = _locked(
        f"SELECT {_columns(ProcessInstance, 'instance')}, {_DIGEST} FROM flows_processinstance AS instance"
        f" WHERE id IN ({bulk.id_list(ids)}) ORDER BY id"
    )
    return list(zip(bulk.objects(ProcessInstance, [row[:-1] for row in rows]), [row[-1] for row in rows], strict=True))


def tokens_of(instance_ids: Collection[int]) -> dict[int, list[Token]]:
    rows = _locked(
        f"SELECT {_columns(Token, 'token')} FROM flows_token AS token"
        f" WHERE instance_id IN ({bulk.id_list(instance_ids)}) ORDER BY id + 0"
    )
    tokens: dict[int, list[Token]] = defaultdict(list)
    for token in bulk.objects(Token, rows):
        tokens[token.instance_id].append(token)
    return tokens


def _pick(condition: str) -> list[Pick]:
    rows = _locked(
        f"SELECT {_columns(Token, 'token')}, {_columns(ProcessInstance, 'instance')}, {_DIGEST}"
        " FROM flows_token AS token JOIN flows_processinstance AS instance ON instance.id = token.instance_id"
        f" WHERE {condition}",
        how="OF instance, token SKIP LOCKED",
    )
    width = len(bulk.columns_of(Token)) + 1
    tokens = bulk.objects(Token, [row[:width] for row in rows])
    owners = bulk.objects(ProcessInstance, [row[width:-1] for row in rows])
    return list(map(Pick, tokens, owners, [row[-1] for row in rows]))


def _locked(query: str, how: str = "") -> list[Any]:
    """It takes no parameters, as searching a long list of ids for placeholders is slow."""
    return fetch(f"{query} FOR NO KEY UPDATE {how}" if connection().features.has_select_for_update else query)


@cache
def _columns(model: type[Model], name: str) -> str:
    return ", ".join(f'{name}."{column}"' for column in ("id", *bulk.columns_of(model)))
