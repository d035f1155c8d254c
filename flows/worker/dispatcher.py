"""The loop that advances batches and hands their calls to the threads. Every kind of worker runs this one."""

from __future__ import annotations

import logging
import math
import threading
import time
from collections.abc import Callable

from flows.db import borrowing, claim_queries, clock
from flows.engine import isolation
from flows.engine.advance import advance, release
from flows.engine.calls import claims
from flows.engine.limits.underway import Underway
from flows.engine.scheduling import Scheduler
from flows.models import Heartbeat
from flows.models.workers import Beat
from flows.worker.calls import CallThreads
from flows.worker.threads import WatchedThread

logger = logging.getLogger("flows")

_FIRST_BATCH, _LARGEST_BATCH = 4, 256
#: About the longest that a batch should keep users' records locked.
_BATCH_SECONDS = 0.25
#: More work tends to follow work, so for this long afterwards the dispatcher looks every _LINGER_POLL.
_LINGER_SECONDS, _LINGER_POLL = 0.25, 0.025
#: With many calls under way, reports are left to gather, as a larger batch costs less for each.
_GATHER_FROM, _GATHER_PER_CALL, _LONGEST_GATHER = 32, 0.0002, 0.05
_BETWEEN_BATCHES, _AFTER_AN_ERROR = 0.01, 1.0


class Dispatcher:
    def __init__(self, calls: CallThreads, *, poll: float, on_blocked: Callable[[list[int]], object]) -> None:
        self._calls, self._poll, self._on_blocked = calls, poll, on_blocked
        self._scheduler = Scheduler()
        self._underway = Underway()
        self._size = _FIRST_BATCH
        self._is_new = True
        self._worked_at = -math.inf
        self._reports_read = 0
        self._was_messaged = False
        self._wakeup = threading.Event()
        self.is_stopping = False
        self.has_stopped = threading.Event()
        self.looked_at = time.monotonic()

    def wake(self, *, by_message: bool = False) -> None:
        self._was_messaged |= by_message
        if not self._wakeup.is_set():
            self._wakeup.set()

    def run(self, thread: WatchedThread) -> None:
        has_failed = False
        while not (self.is_stopping and not self._calls.claims() and self._calls.finished == self._reports_read):
            self._wakeup.clear()
            try:
                if has_failed:
                    # After an outage, this worker's own calls would otherwise look like a lost worker's.
                    claims.renew(self._calls.claims())
                has_failed, seconds = False, self._round()
                borrowing.refresh_other_databases()
                self._wakeup.wait(seconds)
            except Exception:
                logger.warning("The dispatcher could not advance any flow, and will try again.", exc_info=True)
                thread.database.end_call()
                has_failed = True
                time.sleep(_AFTER_AN_ERROR)
        self.has_stopped.set()

    def _round(self) -> float:
        """Advance one batch if there is work. Returns how long to wait for a wake-up before the next look."""
        reported = self._calls.finished - self._reports_read
        self._reports_read += reported
        if self._was_messaged:
            # Before the look, so that work which that misses sends another message.
            self._was_messaged, self._worked_at = False, time.monotonic()
            Heartbeat.clear(Beat.WAKEUP)
        self._underway.note(self._calls.claims())
        status = claim_queries.queue_status()
        self.looked_at = time.monotonic()
        if self.is_stopping and not reported:
            return self._poll
        if self._is_new:
            self._is_new = False
            isolation.advance_heads(status)
            return 0
        capacity, now = self._calls.capacity(), clock.now()
        has_work = self._scheduler.has_work(status, capacity, now)
        if has_work:
            size = self._size
            advanced = advance(self._scheduler, status, capacity, size=size, reported=reported)
            self._resize(advanced.moved, time.monotonic() - self.looked_at)
            release(self._calls.make(advanced.claims))
            self._on_blocked(advanced.blocked)
            isolation.advance(advanced.to_isolate)
            if advanced.moved:
                self._worked_at = time.monotonic()
                if advanced.moved >= size or not (under_way := len(self._calls.claims())):
                    return 0
                time.sleep(min(max(under_way - _GATHER_FROM, 0) * _GATHER_PER_CALL, _LONGEST_GATHER))
                # A batch at once would mostly take other workers' reports, and keep this one's next report waiting.
                return _BETWEEN_BATCHES
        # Work that is due and could not be had is in another worker's batch.
        lingers = has_work or time.monotonic() - self._worked_at < _LINGER_SECONDS
        upcoming = [due - clock.now() for due in status.dues if due > now]
        return min([_LINGER_POLL if lingers else self._poll, *upcoming])

    def _resize(self, instances: int, seconds: float) -> None:
        if instances:
            most = self._size * 4 if instances >= self._size else self._size
            self._size = max(_FIRST_BATCH, min(int(instances * _BATCH_SECONDS / seconds), most, _LARGEST_BATCH))
