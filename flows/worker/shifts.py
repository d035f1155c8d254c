"""A shift is a django-q2 task that does whatever is due for a short while, and then makes way for other tasks."""

from __future__ import annotations

import logging
import time

from django.db import Error as DatabaseError

from flows.db import clock, write_lock
from flows.db.primary import connection
from flows.db.transactions import Relay
from flows.engine import isolation
from flows.engine.advance import advance
from flows.engine.attempts.attempt import attempt
from flows.engine.calls import timeouts
from flows.engine.calls.claims import Claim
from flows.models import Heartbeat
from flows.worker import keeper, places, sweep, wakeups
from flows.worker.watchdog import Watchdog

logger = logging.getLogger("flows")

_SHIFT_SECONDS = 2.0
#: More work tends to follow work, and a shift that is still there takes it up sooner than the broker can bring another.
_LINGER_SECONDS = 0.25
_LARGEST_BATCH = 128
#: About the longest that a batch should keep users' records locked.
_ADVANCE_SECONDS = 0.25
_RECRUIT_EVERY = 0.1
_OUTAGE_SECONDS = 60

#: Kept from shift to shift. Small at first, as nothing is known of how slow the calls are.
_batch_size = 8
_is_new_worker = True


def run(reserved: str) -> None:
    """Rides out a restart of the database, since no successor can be queued meanwhile."""
    try:
        _work(reserved)
    except DatabaseError:
        logger.warning("A shift lost the database.", exc_info=True)
        for _ in range(_OUTAGE_SECONDS):
            connection().close()
            time.sleep(1)
            try:
                with write_lock.held():
                    places.leave(reserved)
                    wakeups.queue_shift()
                return
            except DatabaseError:
                continue
        raise


def _work(reserved: str) -> None:
    clock.read()
    with write_lock.held():
        place = places.take(reserved, _SHIFT_SECONDS + 1)
    if place is None:
        return
    shift = _Shift(place)
    try:
        with timeouts.handling_alarms():
            shift.work()
    finally:
        shift.keeper.stop()
    with write_lock.held():
        # In this order: a commit that saw our place and queued nobody is seen by the look that follows.
        places.leave(reserved)
        outlook = places.outlook(place)
        if outlook.due_in > wakeups.HORIZON:
            # A commit may go on trusting what it saw of our place for a moment.
            with write_lock.released():
                time.sleep(2 * wakeups.TRUSTED_SECONDS)
            outlook = places.outlook(place)
        if outlook.due_in <= wakeups.HORIZON and not (outlook.attentive or outlook.queued):
            wakeups.queue_shift()
        Heartbeat.beat()
        sweep.install()


class _Shift:
    def __init__(self, place: int) -> None:
        self.place = place
        self.keeper = keeper.Keeper(place)
        self.reported: list[int] = []
        self.worked_at = self.recruits_at = 0.0
        self.ends = time.monotonic() + _SHIFT_SECONDS
        poll = places.cluster_option("poll", 0.2)
        self.tick = min(max(poll / 4, 0.002), 0.05)
        #: When to queue the successor, so that the broker has delivered it by the end.
        self.hands_over = self.ends - min(poll + 0.05, _SHIFT_SECONDS / 2)

    def work(self) -> None:
        global _is_new_worker
        if _is_new_worker and places.is_any_lost():
            with write_lock.held():
                isolation.advance_longest_due()
        _is_new_worker = False
        while time.monotonic() < self.ends:
            if self._round(_batch_size):
                self.worked_at = time.monotonic()
            elif not self._wait_for_work():
                break
        if self.reported:
            with write_lock.held():
                advance(0, self.reported)

    def _round(self, size: int) -> bool:
        global _batch_size
        with write_lock.held():
            began = time.monotonic()
            advanced = advance(size, self.reported)
            advancing = time.monotonic() - began
            self.reported = []
            is_full = advanced.instances >= size
            if is_full or began > self.hands_over:
                self._recruit()
            calling = self._attempt(advanced.claims)
        if advanced.instances:
            fitting = advanced.instances * _ADVANCE_SECONDS / advancing
            if self.reported:
                # Aim at a last call that begins well before its claim goes stale. Most of what an advance costs is
                # the same for any size, so counting it here would shrink the batch to one when the database is slow.
                fitting = min(fitting, 1 + len(self.reported) * 0.8 * keeper.FRESH_SECONDS / calling)
            _batch_size = max(1, min(int(fitting), size * 4 if is_full else size, _LARGEST_BATCH))
        return bool(advanced.instances)

    def _attempt(self, hand: list[Claim]) -> float:
        """Returns the seconds that it took."""
        began, watchdog = time.monotonic(), Watchdog()
        self.keeper.deal(hand)
        try:
            with Relay() as relay:
                while claim := self.keeper.next():
                    watchdog.watch(claim)
                    attempt(claim, relay, self.keeper.following())
                    self.reported.append(claim.instance.pk)
        finally:
            watchdog.rest()
        return time.monotonic() - began

    def _recruit(self) -> None:
        """Under a backlog, keep a shift queued for each worker. Each that starts does the same, on any machine."""
        if (now := time.monotonic()) < self.recruits_at:
            return
        self.recruits_at = now + _RECRUIT_EVERY
        outlook = places.outlook(self.place)
        if outlook.due_in <= 0:
            # Whoever takes one of these replaces it, so there is no more to do before the hand-over.
            self.recruits_at = max(self.recruits_at, self.hands_over)
            for _ in range(places.workers() - outlook.queued):
                wakeups.queue_shift()

    def _wait_for_work(self) -> bool:
        """False when there is no need to wait: nothing is near, or a newer shift keeps watch."""
        self.keeper.become_attentive()
        has_slept = False
        while (now := time.monotonic()) < self.ends:
            outlook = places.outlook(self.place)
            due_in = outlook.due_in
            # What was due just now and could not be had is in another worker's hands.
            if due_in <= 0 and has_slept:
                return True
            if due_in > 0 and outlook.attentive:
                return False
            if due_in > wakeups.HORIZON:
                if now > self.worked_at + _LINGER_SECONDS:
                    return False
            elif now > self.hands_over and not outlook.queued:
                with write_lock.held():
                    wakeups.queue_shift()
            time.sleep(min(self.tick, due_in if due_in > 0 else 0.005))
            has_slept = True
        return False
