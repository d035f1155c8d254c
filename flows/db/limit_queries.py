"""The statements on allowances. They are plain SQL for speed, since a busy limit runs them for every batch."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

from flows.db import bulk
from flows.db.primary import connection, execute, fetch


class Used(NamedTuple):
    """An allowance's usage of one kind: how much, and when the first and the last of it end."""

    total: int = 0
    first: float = 0
    last: float = 0


def take_recounts(now: float, most: int) -> list[str]:
    """Delete every recount of the allowances that have been due the longest, and return those in order."""
    rows = fetch(f"SELECT allowance FROM flows_recount WHERE due <= {now!r} ORDER BY due, id LIMIT {most:d}")
    if allowances := list(dict.fromkeys(allowance for (allowance,) in rows)):
        execute(f"DELETE FROM flows_recount WHERE allowance IN ({_marks(allowances)})", allowances)
    return allowances


def holders(allowances: list[str]) -> dict[str, dict[str, int]]:
    """By allowance and state, how many tokens have a slot."""
    counts: dict[str, dict[str, int]] = defaultdict(dict)
    # SQLite uses a partial index only if the query words its condition in the same way.
    for allowance, state, count in fetch(
        "SELECT allowance, state, count(*) FROM flows_token WHERE NOT (allowance = '') AND NOT (state = 'limited')"
        f" AND allowance IN ({_marks(allowances)}) GROUP BY allowance, state",
        allowances,
    ):
        counts[allowance][state] = count
    return counts


def usage(allowances: list[str], now: float) -> dict[str, dict[str, Used]]:
    """By allowance and kind, the usage that has not ended."""
    used: dict[str, dict[str, Used]] = defaultdict(lambda: defaultdict(Used))
    for allowance, kind, *figures in fetch(
        "SELECT allowance, kind, count(*), min(until), max(until) FROM flows_usage"
        f" WHERE allowance IN ({_marks(allowances)}) AND until > {now!r} GROUP BY allowance, kind",
        allowances,
    ):
        used[allowance][kind] = Used(*figures)
    return used


def held_back(now: float) -> set[str]:
    return {name for (name,) in fetch(f"SELECT allowance FROM flows_usage WHERE kind = 'hold' AND until > {now!r}")}


def first_in_line(wanted: Mapping[str, int]) -> dict[str, list[int]]:
    """By allowance, the ids of the first so many tokens that wait for it."""
    parts = (
        "SELECT * FROM (SELECT allowance, -CAST(priority AS bigint), limited_since, id FROM flows_token"
        f" WHERE state = 'limited' AND allowance = %s ORDER BY priority DESC, limited_since, id LIMIT {most:d}) AS line"
        for most in wanted.values()
    )
    lines = defaultdict(list)
    for allowance, *_place, pk in sorted(fetch(" UNION ALL ".join(parts), list(wanted))):
        lines[allowance].append(pk)
    return lines


def end_usage(ends: Mapping[str, float], *, wait: bool = True) -> None:
    """By claim, bring the end of a call's usage forward to this time. Without `wait`, locked rows are skipped."""
    if ends:
        claims = list(ends)
        until = f"CASE claim {' '.join(f'WHEN %s THEN {end!r}' for end in ends.values())} END"
        rows = f"claim IN ({_marks(claims)})"
        if not wait:
            rows = f"id IN (SELECT id FROM flows_usage WHERE {rows}{_skipping_locked()})"
        execute(f"UPDATE flows_usage SET until = {until} WHERE {rows} AND until > {until}", claims * 3)


def among_unlocked(ids: Collection[int]) -> str:
    """A condition that matches those of these tokens that nobody has locked."""
    return f"id IN (SELECT id FROM flows_token WHERE id IN ({bulk.id_list(ids)}){_skipping_locked()})"


def _skipping_locked() -> str:
    return " FOR NO KEY UPDATE SKIP LOCKED" if connection().features.has_select_for_update else ""


def _marks(values: Collection[str]) -> str:
    return ", ".join(["%s"] * len(values))
