"""Tells a batch which calls a pause or an open breaker holds back.

A batch locks a pause or breaker before it parks a token for it, so whoever lifts that waits and then sees the token.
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
        self._locked_pauses: dict[int, Pause | None] = {}
        self._locked_breakers: dict[str, Breaker | None] = {}

    @cached_property
    def _pauses(self) -> list[Pause]:
        return bulk.select(Pause)

    @cached_property
    def _open_breakers(self) -> set[str]:
        return {breaker.name for breaker in bulk.select(Breaker, "opened IS NOT NULL")}

    def is_paused(self, process: str, step: str, breaker: str | None) -> bool:
        """Whether a pause covers the step. Locks that pause, or raises RowLocked if it cannot."""
        for pause in self._pauses:
            if pause.covers(process, step, breaker):
                if pause.pk not in self._locked_pauses:
                    self._locked_pauses[pause.pk] = _try_lock(Pause.objects.filter(pk=pause.pk))
                if self._locked_pauses[pause.pk] is None:
                    raise RowLocked
                return True
        return False

    def open_breaker(self, name: str) -> Breaker | None:
        """Lock and return the breaker if it is open. Raises RowLocked if it cannot be locked."""
        if name not in self._open_breakers:
            return None
        if name not in self._locked_breakers:
            self._locked_breakers[name] = _try_lock(Breaker.objects.filter(name=name, opened__isnull=False))
        if self._locked_breakers[name] is None:
            raise RowLocked
        return self._locked_breakers[name]

    def save(self) -> None:
        """Schedule the next probe of each breaker that the batch has locked."""
        for breaker in filter(None, self._locked_breakers.values()):
            breakers.line_up_probe(breaker)


def _try_lock(control: QuerySet[Control]) -> Control | None:
    return control.select_for_update(no_key=True, skip_locked=True).first()
