"""Finds and locks tokens and their instances. Most of it is plain SQL for speed, since every batch runs it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from functools import cache
from typing import Any, NamedTuple

from django.db.models import F, QuerySet

from flows.db import bulk
from flows.db.primary import connection, fetch, table

# The digest of an instance's definition. It is a subquery, since a join would lose an instance that is migrated
# while we wait for its lock.
_DIGEST = "(SELECT digest FROM flows_processdefinition WHERE id = instance.definition_id)"
_FIRST_MESSAGE = "SELECT min(due) AS due FROM flows_message WHERE due IS NOT NULL"
#: The time at which the first token or message is due.
EARLIEST_DUE = (
    "SELECT min(due) FROM"
    f" (SELECT min(due) AS due FROM flows_token WHERE due IS NOT NULL UNION ALL {_FIRST_MESSAGE}) AS firsts"
)


class Locked(NamedTuple):
    """A token, its instance, and the digest of the instance's definition."""

    token: Any
    instance: Any
    digest: str


def longest_due(now: float, limit: int) -> tuple[list[Locked], bool]:
    """Lock the tokens that have been due the longest, with their instances, skipping locked ones.

    The same statement tells whether any message is due, so that a batch pays no query for that.
    """
    tokens = _available(f"token.due <= {now!r} ORDER BY token.due LIMIT {limit:d}")
    rows = fetch(f"SELECT picked.*, head.due FROM ({_FIRST_MESSAGE}) AS head LEFT JOIN ({tokens}) AS picked ON TRUE")
    first_message = rows[0][-1]
    return _as_locked([row[:-1] for row in rows if row[0]]), first_message is not None and first_message <= now


def earliest_due() -> float | None:
    """When a worker next has something to do."""
    earliest: float | None = fetch(EARLIEST_DUE)[0][0]
    return earliest


def due_in(instance_ids: Collection[int], now: float) -> list[Locked]:
    """Lock the due tokens of these instances, with the instances, skipping locked ones."""
    # "+ 0" keeps the planner off the index of due times, which would walk the whole backlog.
    condition = f"token.instance_id IN ({bulk.id_list(instance_ids)}) AND token.due + 0 <= {now!r}"
    return _as_locked(fetch(_available(condition)))


def first_of(tokens: QuerySet[Any], limit: int) -> list[Locked]:
    """Lock the first tokens of the queryset, with their instances, skipping locked ones."""
    joined = tokens.select_related("instance").annotate(digest=F("instance__definition__digest"))
    locked = joined.select_for_update(of=("instance", "self"), no_key=True, skip_locked=True)
    return [Locked(token, token.instance, token.digest) for token in locked[:limit]]


def instances(ids: Collection[int], *, wait: bool) -> list[tuple[Any, str]]:
    """Lock and load instances, each with its definition's digest. Without `wait`, locked ones are skipped."""
    rows = _locked(
        f"SELECT {_columns('processinstance', 'instance')}, {_DIGEST} FROM flows_processinstance AS instance"
        f" WHERE id IN ({bulk.id_list(ids)}) ORDER BY id",
        how="" if wait else "SKIP LOCKED",
    )
    return list(
        zip(bulk.objects(table("processinstance"), [row[:-1] for row in rows]), [row[-1] for row in rows], strict=True)
    )


def tokens_of(instance_ids: Collection[int]) -> dict[int, list[Any]]:
    """Lock and load all the tokens of these instances, by instance id."""
    rows = _locked(
        f"SELECT {_columns('token', 'token')} FROM flows_token AS token"
        f" WHERE instance_id IN ({bulk.id_list(instance_ids)}) ORDER BY id + 0"
    )
    tokens: dict[int, list[Any]] = defaultdict(list)
    for token in bulk.objects(table("token"), rows):
        tokens[token.instance_id].append(token)
    return tokens


def due_messages(now: float, limit: int, only: int | None = None) -> list[Any]:
    """Lock the messages that have been due the longest, or `only` the one with this id, skipping locked ones."""
    which = "" if only is None else f" AND id = {only:d}"
    return _available_messages(f"due <= {now!r}{which} ORDER BY due LIMIT {limit:d}")


def untaken_messages(ids: Collection[int]) -> list[Any]:
    """Lock those of these messages that a wait may still take, skipping locked ones."""
    found = _available_messages(f"id IN ({bulk.id_list(ids)})") if ids else []
    return [message for message in found if message.address]


def _available_messages(condition: str) -> list[Any]:
    query = f"SELECT {_columns('message', 'message')} FROM flows_message AS message WHERE {condition}"
    return bulk.objects(table("message"), _locked(query, "SKIP LOCKED"))


def _available(condition: str) -> str:
    """The query that locks these tokens with their instances, skipping locked ones."""
    return _locking(
        f"SELECT {_columns('token', 'token')}, {_columns('processinstance', 'instance')}, {_DIGEST}"
        " FROM flows_token AS token JOIN flows_processinstance AS instance ON instance.id = token.instance_id"
        f" WHERE {condition}",
        how="OF instance, token SKIP LOCKED",
    )


def _as_locked(rows: list[Any]) -> list[Locked]:
    width = len(bulk.columns_of(table("token"))) + 1
    tokens = bulk.objects(table("token"), [row[:width] for row in rows])
    owners = bulk.objects(table("processinstance"), [row[width:-1] for row in rows])
    return list(map(Locked, tokens, owners, [row[-1] for row in rows]))


def _locked(query: str, how: str = "") -> list[Any]:
    """Run the query and lock its rows. It takes no parameters, as searching a long query for placeholders is slow."""
    return fetch(_locking(query, how))


def _locking(query: str, how: str) -> str:
    return f"{query} FOR NO KEY UPDATE {how}" if connection().features.has_select_for_update else query


@cache
def _columns(model: str, name: str) -> str:
    return f"{name}.id, {bulk.column_list(table(model), f'{name}.')}"
