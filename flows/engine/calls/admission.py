"""Pauses and open breakers, as one batch sees them.

A token is parked only while its batch holds the lock on the pause or breaker, so whoever lifts that sees the token.
"""

from __future__ import annotations

from functools import cached_property
from typing import TypeVar

from django.db.models import QuerySet

from flows.db import bulk
from flows.engine.calls import breakers
from flows.models import Breaker, Pause
from flows.records.rows import RowLocked

Control = TypeVar("Control", Pause, Breaker)


class Admission:
    def __init__(self, now: float) -> None:
        self._now = now
        self._pinned_pauses: dict[int, Pause | None] = {}
        self._pinned_breakers: dict[str, Breaker | None] = {}

    @cached_property
    def _pauses(self) -> list[Pause]:
        return bulk.select(Pause)

    @cached_property
    def _open_breakers(self) -> set[str]:
        return {breaker.name for breaker in bulk.select(Breaker, "opened IS NOT NULL")}

    def is_paused(self, process: str, step: str, breaker: str | None) -> bool:
        for pause in self._pauses:
            if pause.covers(process, step, breaker):
                if pause.pk not in self._pinned_pauses:
                    self._pinned_pauses[pause.pk] = _pin(Pause.objects.filter(pk=pause.pk))
                if self._pinned_pauses[pause.pk] is None:
                    raise RowLocked
                return True
        return False

    def open_breaker(self, name: str) -> Breaker | None:
        if name not in self._open_breakers:
            return None
        if name not in self._pinned_breakers:
            self._pinned_breakers[name] = _pin(Breaker.objects.filter(name=name, opened__isnull=False))
        if self._pinned_breakers[name] is None:
            raise RowLocked
        return self._pinned_breakers[name]

    def save(self) -> None:
        for breaker in filter(None, self._pinned_breakers.values()):
            breakers.line_up_probe(breaker)


def _pin(control: QuerySet[Control]) -> Control | None:
    return control.select_for_update(no_key=True, skip_locked=True).first()
