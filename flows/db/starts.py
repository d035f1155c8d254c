"""Inserts instances, each with one token that is due at its first step."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from flows.db import bulk, clock
from flows.db.primary import atomic, connection, fetch, nonce, table
from flows.state import queue_name


def can_check_definition() -> bool:
    """Whether `insert` honours `if_current`."""
    return connection().vendor == "postgresql"


def insert(
    common: Mapping[str, Any], each: Sequence[Mapping[str, Any]], *, first_step: str, now: float, if_current: str = ""
) -> list[int]:
    """Insert all or none, and return their ids in order. `routines.START` describes `each` and `if_current`."""
    if connection().vendor == "postgresql":
        given = [common["definition_id"], common["process"], common["record_model"], first_step, bulk.to_json(each)]
        rows = fetch("SELECT flows_start(%s, %s, %s, %s, %s, %s, %s)", [*given, now, if_current])
        return sorted(pk for (pk,) in rows)
    with atomic(savepoint=False):
        ids = bulk.insert(
            table("processinstance"), [{**common, "started_at": clock.moment(now), **own} for own in each]
        )
        token = {"step": first_step, "due": now, "since": now, "queue": queue_name(common["process"])}
        bulk.insert(
            table("token"),
            [
                {**token, "instance_id": pk, "visit": nonce(), "priority": own.get("priority", 0)}
                for pk, own in zip(ids, each, strict=True)
            ],
        )
    return ids
