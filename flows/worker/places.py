"""Who is queued and who is running, kept in the database so that every machine sees the same."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass

from django.conf import settings

from flows.models import Place, clock
from flows.models.base import connection
from flows.models.tokens import nonce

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
    with connection().cursor() as cursor:
        cursor.execute("SELECT 1 FROM flows_place WHERE state <> 'busy' AND expires > %s LIMIT 1", [clock.now()])
        return cursor.fetchone() is not None


def outlook(place: int) -> Outlook:
    with connection().cursor() as cursor:
        cursor.execute(
            "SELECT (SELECT min(due) FROM flows_token WHERE due IS NOT NULL),"
            " count(CASE WHEN state = 'attentive' THEN 1 END), count(CASE WHEN state = 'queued' THEN 1 END)"
            " FROM flows_place WHERE id > %s AND expires > %s",
            [place, clock.now()],
        )
        return Outlook(*cursor.fetchone())


def reserve() -> str:
    now = clock.now()
    # The oldest stays good, or a queue that is merely slow would outdate every shift before it began.
    if late := list(
        Place.objects.filter(state=Place.State.QUEUED, expires__lt=now).order_by("pk").values_list("pk")[1:]
    ):
        Place.objects.filter(pk__in=[pk for (pk,) in late], state=Place.State.QUEUED).delete()
    return Place.objects.create(nonce=nonce(), state=Place.State.QUEUED, expires=now + _QUEUED_SECONDS).nonce


def take(reserved: str, seconds: float) -> int | None:
    """The place's id, or None for a message that has been delivered before."""
    place = Place.objects.filter(nonce=reserved)
    if not place.filter(state=Place.State.QUEUED).update(state=Place.State.ATTENTIVE, expires=clock.now() + seconds):
        return None
    return place.values_list("pk", flat=True).first()


def mark(place: int, state: Place.State) -> None:
    Place.objects.filter(pk=place).update(state=state)


def leave(reserved: str) -> None:
    Place.objects.filter(nonce=reserved).delete()


def forget_lost() -> None:
    Place.objects.filter(expires__lt=clock.now() - _FORGOTTEN_SECONDS).delete()
