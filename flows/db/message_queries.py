"""Finds the messages, and the waiting tokens, at given addresses. Each reads a few index entries for an address."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from flows.db.primary import connection, fetch

#: By address, how many rows to find there at most.
Wanted = Mapping[str, int]


def oldest_messages(wanted: Wanted) -> dict[str, list[int]]:
    """By address, the ids of the oldest messages that a wait may take."""
    found = _first("SELECT id FROM flows_message WHERE address = {} ORDER BY id", wanted)
    return {address: [pk for (pk,) in rows] for address, rows in found.items()}


def longest_waiting(wanted: Wanted, *, not_due_at: float | None = None) -> dict[str, list[tuple[int, int]]]:
    """By address, the ids of the tokens that have waited the longest for a message, each with its instance's."""
    asleep = "" if not_due_at is None else f" AND (due IS NULL OR due > {not_due_at!r})"
    query = "SELECT id, instance_id FROM flows_token WHERE awaits = {} AND state = 'waiting'"
    return _first(f"{query}{asleep} ORDER BY since, id", wanted)


def _first(query: str, wanted: Wanted) -> dict[str, list[Any]]:
    """Run the query for each address, with that in place of its `{}`. Addresses with no row are left out."""
    if connection().vendor != "postgresql" or not wanted:
        limited = f"{query.format('%s')} LIMIT %s"
        return {address: rows for address, most in wanted.items() if (rows := fetch(limited, [address, most]))}
    found = defaultdict(list)
    for address, *row in fetch(
        "SELECT wanted.place, found.* FROM unnest(%s::text[], %s::int[]) AS wanted(place, most),"
        f" LATERAL ({query.format('wanted.place')} LIMIT wanted.most) AS found",
        [list(wanted), list(wanted.values())],
    ):
        found[address].append(tuple(row))
    return dict(found)
