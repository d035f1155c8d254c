"""`oneAtATime`: instances with the same value stand in a line, and only its first may take a step.

A unique index lets one ticket of a line be served. An instance that must wait has its token locked while it looks, and
whoever ends a turn wakes the next after the commit, waiting for that lock. So no wake-up is missed, and the sweep makes
up for one that a crash has lost.
"""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from django.db import IntegrityError, transaction
from django.db.models import Count, Exists, Min, OuterRef

from flows import signals
from flows.db import bulk, clock
from flows.db.primary import alias, atomic, execute, fetch, rows_of
from flows.db.transactions import bounded_atomic
from flows.keys import key_text
from flows.language.graph import FieldValue, Process, VarValue
from flows.models import Ticket, Token
from flows.models.graphs import digest_of
from flows.records import snapshots
from flows.records.rows import RowLocked, Rows
from flows.state import TokenState

_TIME_LIMIT, _LOCK_WAIT = 10.0, 1.0


def assign(process: Process, each: Sequence[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    """Add its line to the columns of each instance that is about to start. One with a blank value has none."""
    assigned = []
    for own, value in zip(each, _values(process, each), strict=True):
        line = digest_of(
            json.dumps([process.name, value if isinstance(value, dict | list) else str(value)], sort_keys=True)
        )
        memory = own.get("memory", {}) | {"line": line, "turn": "awaited"}
        assigned.append(own if value in (None, "") else {**own, "memory": memory})
    return assigned


def join(lines: Mapping[int, str | None]) -> None:
    """Give these instances, by id, their tickets."""
    bulk.insert(Ticket, [{"instance_id": pk, "line": line} for pk, line in lines.items() if line])


def first_in(line: str) -> int | None:
    """The id of the instance whose turn it is."""
    served = "SELECT instance_id FROM flows_ticket WHERE line = %s AND served IS NOT NULL"
    earliest = "SELECT instance_id FROM flows_ticket WHERE line = %s ORDER BY instance_id LIMIT 1"
    first: int | None = fetch(f"SELECT coalesce(({served}), ({earliest}))", [line, line])[0][0]
    return first


class Lines:
    """A batch's dealings with lines."""

    def __init__(self, now: float) -> None:
        self._now = now
        self._firsts: dict[str, int | None] = {}
        #: The instances whose last token is gone.
        self.leaving: list[int] = []

    def rejoin(self, instance_id: int, line: str) -> None:
        join({instance_id: line})
        self._firsts.pop(line, None)

    def serve(self, instance_id: int, line: str) -> bool:
        """Begin the instance's turn if it is first in line, and return whether it was."""
        if line not in self._firsts:
            self._firsts[line] = first_in(line)
        if self._firsts[line] != instance_id:
            return False
        try:
            with atomic():
                execute("UPDATE flows_ticket SET served = %s WHERE instance_id = %s", [self._now, instance_id])
        except IntegrityError:
            # An earlier start committed late, and another worker has served one of the two.
            raise RowLocked from None
        return True

    def write(self) -> None:
        if not self.leaving:
            return
        deleting = f"DELETE FROM flows_ticket WHERE instance_id IN ({bulk.id_list(self.leaving)})"
        paces: dict[str, float | None] = {}
        for line, served, pace in fetch(f"{deleting} RETURNING line, served, pace"):
            paces[line] = paces.get(line) or (pace if served is None else self._now - served)
        transaction.on_commit(lambda: _pass_on(paces), using=alias(), robust=True)


def tend() -> None:
    """Wake the first of each line in which nobody has the turn."""
    if not Ticket.objects.exists():
        return
    Ticket.objects.filter(~Exists(Token.objects.filter(instance_id=OuterRef("instance_id")))).delete()
    idle = Ticket.objects.values("line").annotate(first=Min("instance_id"), turns=Count("served")).filter(turns=0)
    behind = Token.objects.filter(state=TokenState.BEHIND, due=None, instance_id__in=idle.values("first"))
    with atomic():
        _wake(list(behind.select_for_update(no_key=True, skip_locked=True).values_list("instance_id", flat=True)))


def _pass_on(paces: Mapping[str, float | None]) -> None:
    """Wake the first of each of these lines, and tell it how long the last turn took."""
    with bounded_atomic(_TIME_LIMIT, lock_wait=_LOCK_WAIT):
        firsts = {first: pace for line, pace in paces.items() if (first := first_in(line))}
        for first in sorted(_wake(firsts)):
            if firsts[first]:
                Ticket.objects.filter(instance_id=first).update(pace=firsts[first])


def _wake(instance_ids: Collection[int]) -> set[int]:
    """Make these instances look again whether it is their turn. Returns those that had yet to begin a step."""
    if not instance_ids:
        return set()
    # A ready token may be on its way to wait, in a batch that has not committed.
    tokens = Token.objects.filter(instance_id__in=instance_ids, state__in=[TokenState.READY, TokenState.BEHIND])
    woken, now = (
        set(tokens.order_by("pk").select_for_update(no_key=True).values_list("instance_id", flat=True)),
        clock.now(),
    )
    if tokens.filter(instance_id__in=woken, due=None).update(due=now):
        signals.work_due.send(Token, at=now)
    return woken


def _values(process: Process, each: Sequence[Mapping[str, Any]]) -> list[Any]:
    key = process.one_at_a_time
    if isinstance(key, VarValue):
        return [key.read(own.get("vars", {})) for own in each]
    assert isinstance(key, FieldValue) and process.record
    model = process.record.model
    records = rows_of(model).filter(pk__in=[own["record_key"] for own in each])
    lookup = "__".join(field.name for field in key.path)
    stored = {key_text(model, pk): value for pk, value in records.values_list("pk", lookup)}
    return [
        Rows().read(snapshots.restore(model, snapshot), key.path)
        if (snapshot := own.get("memory", {}).get("snapshot"))
        else stored.get(own["record_key"])
        for own in each
    ]
