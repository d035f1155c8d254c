"""Who is queued and who is running, kept in the database so that every machine sees the same."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass

from django.conf import settings

from flows.db import claim_queries, clock
from flows.db.primary import execute, fetch, nonce
from flows.models import Place

#: A shift that has not begun by then may have been lost, so it no longer keeps another from being queued.
_QUEUED_SECONDS = 10.0
_FORGOTTEN_SECONDS = 600.0


@dataclass(frozen=True)
class Outlook:
    """What a shift sees. It counts only on newer shifts: an older one that has not begun may have been lost."""

    earliest_due: float | None
    attentive: int
    queued: int

    @property
    def due_in(self) -> float:
        return math.inf if self.earliest_due is None else self.earliest_due - clock.now()


def cluster_option(key: str, default: float) -> float:
    return float(getattr(settings, "Q_CLUSTER", {}).get(key) or default)


def workers() -> int:
    return int(cluster_option("workers", os.cpu_count() or 1))


def is_anyone_coming() -> bool:
    return bool(fetch("SELECT 1 FROM flows_place WHERE state <> 'busy' AND expires > %s LIMIT 1", [clock.now()]))


def is_any_lost() -> bool:
    """Whether a shift seems to have died lately, outside any slow call."""
    return Place.objects.filter(state=Place.State.ATTENTIVE, expires__lt=clock.now()).exists()


def outlook(place: int) -> Outlook:
    (row,) = fetch(
        f"SELECT ({claim_queries.EARLIEST_DUE}),"
        " count(CASE WHEN state = 'attentive' THEN 1 END), count(CASE WHEN state = 'queued' THEN 1 END)"
        " FROM flows_place WHERE id > %s AND expires > %s",
        [place, clock.now()],
    )
    return Outlook(*row)


def reserve() -> str:
    now, reserved = clock.now(), nonce()
    late = "state = 'queued' AND expires < %s"
    # The oldest stays good, or a queue that is merely slow would outdate every shift before it began.
    execute(f"DELETE FROM flows_place WHERE {late} AND id > (SELECT min(id) FROM flows_place WHERE {late})", [now, now])
    execute(
        "INSERT INTO flows_place (nonce, state, expires) VALUES (%s, 'queued', %s)", [reserved, now + _QUEUED_SECONDS]
    )
    return reserved


def take(reserved: str, seconds: float) -> int | None:
    """The place's id, or None for a message that has been delivered before."""
    taken = fetch(
        "UPDATE flows_place SET state = 'attentive', expires = %s WHERE nonce = %s AND state = 'queued' RETURNING id",
        [clock.now() + seconds, reserved],
    )
    return taken[0][0] if taken else None


def mark(place: int, state: Place.State) -> None:
    Place.objects.filter(pk=place).update(state=state)


def leave(reserved: str) -> None:
    execute("DELETE FROM flows_place WHERE nonce = %s", [reserved])


def forget_lost() -> None:
    Place.objects.filter(expires__lt=clock.now() - _FORGOTTEN_SECONDS).delete()
