"""Finds and locks tokens and their instances. Most of it is plain SQL for speed, since every batch runs it."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

from django.db.models import F, QuerySet

from flows.db import bulk, clock
from flows.db.primary import connection, execute, fetch, read, table
from flows.state import FALLEN_DUE, queue_name

# SQLite uses the queues' partial index only if a query says `NOT (queue = '')`, as the index does.

# The digest of an instance's definition. It is a subquery, since a join would lose an instance that is migrated
# while we wait for its lock.
_DIGEST = "(SELECT digest FROM flows_processdefinition WHERE id = instance.definition_id)"


class Locked(NamedTuple):
    """A token, its instance, and the digest of the instance's definition."""

    token: Any
    instance: Any
    digest: str


@dataclass(frozen=True)
class QueueStatus:
    #: When the first token that is in no queue falls due, or an allowance may have room for one.
    earliest_due: float
    message_due: float
    #: The queues that hold tokens, each with the due time of its first.
    queues: dict[str, float]
    recount_due: float = math.inf
    #: The priority of each queue's first.
    priorities: dict[str, int] = field(default_factory=dict)

    @property
    def dues(self) -> list[float]:
        return [self.earliest_due, self.message_due, *self.queues.values()]

    @property
    def first_due(self) -> float:
        """When a worker next has something to do. Infinity if never."""
        return min(self.dues)

    def ready(self, now: float) -> list[str]:
        return [queue for queue, due in self.queues.items() if due <= now]


def queue_status() -> QueueStatus:
    """One index probe for each queue, however long the queues are."""
    rows = read(
        "WITH RECURSIVE heads (name, due, priority) AS ("
        " SELECT CAST('' AS text), (SELECT min(due) FROM flows_token WHERE queue = '' AND due IS NOT NULL), 0"
        " UNION ALL SELECT head.queue, head.due, head.priority FROM heads JOIN flows_token AS head ON head.id ="
        " (SELECT id FROM flows_token WHERE NOT (queue = '') AND queue > name"
        " ORDER BY queue, priority DESC, due LIMIT 1))"
        " SELECT * FROM heads"
        " UNION ALL SELECT NULL, (SELECT min(due) FROM flows_message WHERE due IS NOT NULL), 0"
        " UNION ALL SELECT 'limits', (SELECT min(due) FROM flows_recount), 0"
    )
    heads = {name: math.inf if due is None else due for name, due, _priority in rows}
    # The name of every queue holds a tab.
    recount_due, priorities = heads.pop("limits"), {name: priority for name, _due, priority in rows}
    status = QueueStatus(min(heads.pop(""), recount_due), heads.pop(None), heads, recount_due, priorities)
    now = clock.now()
    for queue in [queue for queue, due in heads.items() if due > now]:
        # A new token may be held for a few seconds, and must not hide those of a lower priority.
        first = "SELECT due, priority FROM flows_token WHERE NOT (queue = '') AND queue = %s AND due <= %s"
        for due, priority in read(f"{first} ORDER BY priority DESC, due LIMIT 1", [queue, now]):
            heads[queue], status.priorities[queue] = due, priority
    return status


def oldest_due() -> float:
    """When the work that has waited longest fell due. It reads whole queues, as their first may not be the oldest."""
    ((queued,),) = read("SELECT min(due) FROM flows_token WHERE NOT (queue = '')")
    return min(queue_status().first_due, math.inf if queued is None else queued)


def longest_due(now: float, limit: int) -> list[Locked]:
    """Lock the tokens that are in no queue and have been due the longest."""
    return _lock_available(f"token.queue = '' AND token.due <= {now!r} ORDER BY token.due LIMIT {limit:d}")


def head_of(queue: str, now: float, limit: int, *, above: int | None = None) -> list[Locked]:
    """Lock the queue's first due tokens, and only those whose priority is `above` this one."""
    condition = f"NOT (token.queue = '') AND token.queue = %s AND token.due <= {now!r}"
    condition += "" if above is None else f" AND token.priority > {above:d}"
    return _lock_available(f"{condition} ORDER BY token.priority DESC, token.due LIMIT {limit:d}", [queue])


def queue_fallen_due(now: float, limit: int) -> int:
    """Put due tokens that are in no queue into their processes' queues, the latest first. Returns how many."""
    skip = " FOR NO KEY UPDATE SKIP LOCKED" if connection().features.has_select_for_update else ""
    chosen = (
        f"SELECT id FROM flows_token WHERE queue = '' AND due <= {now!r} AND state NOT IN ('running', 'reported')"
        f" AND blocked_since IS NULL ORDER BY due DESC LIMIT {limit:d}{skip}"
    )
    if not (ids := [pk for (pk,) in fetch(chosen)]):
        return 0
    process = "(SELECT process FROM flows_processinstance WHERE id = instance_id)"
    update = f"UPDATE flows_token SET queue = {process} || %s WHERE id IN ({bulk.id_list(ids)})"
    return execute(update, [queue_name("", FALLEN_DUE)])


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


def _lock_available(condition: str, params: list[str] | None = None) -> list[Locked]:
    """Lock these tokens with their instances, skipping locked ones."""
    rows = _locked(
        f"SELECT {_columns('token', 'token')}, {_columns('processinstance', 'instance')}, {_DIGEST}"
        " FROM flows_token AS token JOIN flows_processinstance AS instance ON instance.id = token.instance_id"
        f" WHERE {condition}",
        how="OF instance, token SKIP LOCKED",
        params=params,
    )
    width = len(bulk.columns_of(table("token"))) + 1
    tokens = bulk.objects(table("token"), [row[:width] for row in rows])
    owners = bulk.objects(table("processinstance"), [row[width:-1] for row in rows])
    return list(map(Locked, tokens, owners, [row[-1] for row in rows]))


def _locked(query: str, how: str = "", params: list[str] | None = None) -> list[Any]:
    """Ids are written into the query, as searching a long list of them for placeholders is slow."""
    return fetch(f"{query} FOR NO KEY UPDATE {how}" if connection().features.has_select_for_update else query, params)


@cache
def _columns(model: str, name: str) -> str:
    return f"{name}.id, {bulk.column_list(table(model), f'{name}.')}"
