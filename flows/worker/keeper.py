"""A thread that stands in for a shift while that is inside a slow call."""

from __future__ import annotations

import logging
import threading
import time
from collections import deque

from django.db import connections

from flows import conf
from flows.db import write_lock
from flows.db.primary import connection
from flows.engine.advance import release
from flows.engine.calls import claims
from flows.engine.calls.claims import Claim
from flows.models import Heartbeat, Place
from flows.worker import places, wakeups

logger = logging.getLogger("flows")

#: A claim that is not begun within this goes back, so a slow call holds up no other flow and no record gets old.
FRESH_SECONDS = 0.15
_TICK = 0.025
_LOOK_EVERY = 1.0


class Keeper:
    """Admission the claims that the shift has not begun. It releases them, renews the lease, and queues a shift."""

    def __init__(self, place: int) -> None:
        self._place = place
        self._mutex = threading.Lock()
        self._hand: deque[Claim] = deque()
        self._current: Claim | None = None
        self._dealt_at = self._began_at = self._renewed_at = self._looks_at = 0.0
        self._patience = _LOOK_EVERY
        self._is_busy = False
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._keep, name="flows-keeper", daemon=True)

    def deal(self, hand: list[Claim]) -> None:
        with self._mutex:
            self._hand.extend(hand)
            self._dealt_at = self._renewed_at = time.monotonic()
            self._looks_at = self._dealt_at + _LOOK_EVERY
        if hand and self._thread.ident is None:
            self._thread.start()

    def next(self) -> Claim | None:
        with self._mutex:
            is_first = self._current is None
            self._current = self._hand.popleft() if self._hand and (is_first or self._patient_for() >= 0) else None
            current, self._began_at = self._current, time.monotonic()
            unbegun = [] if current else self._empty_hand()
        self._return(unbegun)
        return current

    def following(self) -> Claim | None:
        """What `next` will give, unless that has gone back by then."""
        with self._mutex:
            return self._hand[0] if self._hand else None

    def become_attentive(self) -> None:
        was_busy, self._is_busy = self._is_busy, False
        if was_busy:
            with write_lock.held():
                places.mark(self._place, Place.State.ATTENTIVE)

    def stop(self) -> None:
        self._stop.set()
        if self._thread.ident is not None:
            self._thread.join()

    def _patient_for(self) -> float:
        """The seconds until the hand goes stale or, if it is empty, until the last call counts as slow."""
        return (self._dealt_at if self._hand else self._began_at) + FRESH_SECONDS - time.monotonic()

    def _empty_hand(self) -> list[Claim]:
        unbegun, self._hand = list(self._hand), deque()
        return unbegun

    def _return(self, unbegun: list[Claim]) -> bool:
        if unbegun:
            with write_lock.held():
                release(unbegun)
        return bool(unbegun)

    def _keep(self) -> None:
        while not self._stop.wait(max(self._patient_for(), _TICK)):
            try:
                self._stand_in()
            except Exception:
                logger.warning("A shift could not look after its claims.", exc_info=True)
                connection().close()
                self._stop.wait(1)
        connections.close_all()

    def _stand_in(self) -> None:
        with self._mutex:
            current = self._current
            if current is None or self._patient_for() > 0:
                return
            unbegun = self._empty_hand()
        if self._return(unbegun) or not self._is_busy:
            with write_lock.held():
                places.mark(self._place, Place.State.BUSY)
                self._is_busy = True
                wakeups.wake()
        if time.monotonic() - self._renewed_at > conf.seconds(conf.setting("LEASE")) / 3:
            with write_lock.held():
                claims.renew(current)
                Heartbeat.beat()
            self._renewed_at = time.monotonic()
        if time.monotonic() > self._looks_at:
            self._ask_again()

    def _ask_again(self) -> None:
        """A cluster takes messages ahead of its workers, so the relief may sit behind this call while another idles."""
        is_needed = places.outlook(self._place).due_in < -_LOOK_EVERY / 2
        if is_needed:
            with write_lock.held():
                wakeups.queue_shift()
        self._patience = self._patience * 1.5 if is_needed else _LOOK_EVERY
        self._looks_at = time.monotonic() + self._patience
