"""The threads that make a worker's calls.

Threads that run at once slow each other down through the GIL. So two threads work down a batch's calls, and more are
woken only while those at work have been in their calls for a few milliseconds.
"""

from __future__ import annotations

import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import islice
from queue import Empty, SimpleQueue

from django.db import connections

from flows.db.pool import Use
from flows.db.primary import alias
from flows.engine.attempts.attempt import attempt
from flows.engine.calls.capacity import Capacity, callee_of
from flows.engine.calls.claims import Claim
from flows.registry import registry
from flows.worker.threads import Threads, WatchedThread

logger = logging.getLogger("flows")

#: A call that is done within this is quick. One that takes longer has other threads woken to work beside it.
_QUICK = 0.005
#: Each look at the threads takes the GIL from them, so calls that have been quick are looked at less often.
_LOOK_WHILE_QUICK = 0.025
#: One runs Python while the other waits for its commit.
_THREADS_FOR_QUICK_CALLS = 2
#: A callee whose last call took longer than this gets a thread for each call straight away.
_SLOW = 0.05
#: The process counts as busy while it uses more than this share of a core.
_BUSY_SHARE = 0.3
_IDLE_SECONDS = 30.0


class CallThreads:
    def __init__(self, threads: Threads, size: int, on_finished: Callable[[], object]) -> None:
        self._threads, self._on_finished = threads, on_finished
        self._mutex = threading.Lock()
        #: Counts the calls that have begun.
        self._capacity = Capacity(size)
        self._queue: deque[Claim] = deque()
        #: The calls that have begun, each with when it did, oldest first.
        self._running: dict[Claim, float] = {}
        #: One batch is handed over at a time. It is through when its slow calls have begun, and the others have ended.
        self._handing_over = threading.Lock()
        self._latest: set[Claim] = set()
        self._batch_is_through = threading.Event()
        #: By callee, how long its last call took, and the shortest of its calls since a batch was last handed over.
        self._last: dict[str, float] = {}
        self._shortest: dict[str, float] = {}
        self._quick: frozenset[str] = frozenset()
        self._is_cpu_busy = False
        self._idle = 0
        self._wakeups: SimpleQueue[None] = SimpleQueue()
        #: How many calls have ended, ever.
        self.finished = 0

    def claims(self) -> list[Claim]:
        with self._mutex:
            return [*self._running, *self._queue]

    def capacity(self) -> Capacity:
        """The room for the next batch's claims."""
        with self._mutex:
            capacity = self._capacity.copy()
            has_suspects = any("suspect" in claim.token.data for claim in self._running)
        capacity.suspects = 0 if has_suspects else max(capacity.size // 2, 1)
        for thread in self.blocking_threads():
            capacity.callees[thread.callee] += 1
        # A callee with a call still under way may have stopped being quick.
        capacity.quick = frozenset(callee for callee in self._quick if not capacity.callees[callee])
        return capacity

    def blocking_threads(self) -> list[WatchedThread]:
        """The abandoned threads that may still be running a delegate that is not thread-safe."""
        return [t for t in self._threads.abandoned if (known := registry.delegates.get(t.callee)) and known.at_once]

    def stop(self) -> None:
        """Begin no more calls, and ask those that go through rows to stop."""
        with self._mutex:
            self._capacity.size = 0
            for claim in self._running:
                claim.should_stop = True

    def make(self, claims: list[Claim]) -> list[Claim]:
        """Begin these calls, and return once each is under way or done. Returns those that no thread is left for."""
        if not claims:
            return []
        with self._handing_over:
            called = {callee_of(claim.call) for claim in claims}
            slow = {claim for claim in claims if self._last.get(callee_of(claim.call), 0) > _SLOW}
            with self._mutex:
                self._queue.extend(claims)
                self._latest, self._shortest = set(claims) - slow, {}
                self._batch_is_through.clear()
                threads = len(slow) + min(len(self._latest), _THREADS_FOR_QUICK_CALLS)
            self._wake(threads)
            self._wait_for_batch(_LOOK_WHILE_QUICK if called <= self._quick else _QUICK)
            with self._mutex:
                unbegun, self._queue, self._latest = list(self._queue), deque(), set()
                self._quick = self._quick - called | {c for c in called if self._shortest.get(c, _QUICK) < _QUICK}
        return unbegun

    def _wait_for_batch(self, interval: float) -> None:
        """Wait until each call has ended or turned out to be slow, so that the next batch has all the quick reports."""
        looked_at, cpu_used = time.monotonic(), time.process_time()
        while not self._batch_is_through.wait(interval):
            now, cpu_now = time.monotonic(), time.process_time()
            self._is_cpu_busy = cpu_now - cpu_used > (now - looked_at) * _BUSY_SHARE
            looked_at, cpu_used = now, cpu_now
            with self._mutex:
                began = [at for claim, at in self._running.items() if claim in self._latest]
                # While the CPU is busy, another thread helps only if the calls have hung.
                if began and now - max(began) < (_SLOW if self._is_cpu_busy else interval / 2):
                    continue
                waiting = sum(map(self._has_room, self._queue))
            if not waiting:
                return
            self._wake(min(max(3 * len(began), 1), waiting))

    def _note_progress(self) -> None:
        if not self._latest and not self._queue:
            self._batch_is_through.set()

    def _has_room(self, claim: Claim) -> bool:
        callee = callee_of(claim.call)
        blocked = self._threads.abandoned and sum(thread.callee == callee for thread in self.blocking_threads())
        return self._capacity.room(callee) > (blocked or 0)

    def _wake(self, count: int) -> None:
        with self._mutex:
            woken = min(count, self._idle)
            self._idle -= woken
        for _ in range(woken):
            self._wakeups.put(None)
        # If the system has no more threads to give, those that there are work down the queue.
        with suppress(RuntimeError):
            for _ in range(count - woken):
                self._threads.start("flows-call", Use.BRIEF, self._work)

    def _work(self, thread: WatchedThread) -> None:
        seconds = math.inf
        while claim := self._next(steps_aside=seconds < _SLOW and self._is_cpu_busy):
            callee, began = callee_of(claim.call), thread.watch.now()
            thread.callee, thread.resume = callee, partial(self._finish, claim)
            try:
                attempt(claim)
            except (Exception, KeyboardInterrupt):
                logger.exception("The attempt at %s of %s could not be reported.", claim.call.name, claim.instance)
            seconds = self._last[callee] = thread.watch.now() - began
            self._shortest[callee] = min(seconds, self._shortest.get(callee, seconds))
            self._finish(claim, thread)
            # An idle thread must not keep a record alive.
            del claim

    def _next(self, *, steps_aside: bool) -> Claim | None:
        """Wait for a claim that there is room for. None when this thread has been idle for long enough to end.

        If it `steps_aside`, it leaves the queue to other threads, if enough have just begun a call.
        """
        while True:
            with self._mutex:
                is_spare, steps_aside = steps_aside and self._has_enough_threads(), False
                if not is_spare and (claim := next(filter(self._has_room, self._queue), None)):
                    self._queue.remove(claim)
                    self._running[claim] = time.monotonic()
                    self._capacity.take(callee_of(claim.call), claim.instance.process)
                    self._note_progress()
                    return claim
                self._idle += 1
            try:
                self._wakeups.get(timeout=_IDLE_SECONDS)
            except Empty:
                with self._mutex:
                    if self._idle:
                        self._idle -= 1
                        return None
                # Another thread has just taken this one off the idle count, and is about to wake it.
                self._wakeups.get()

    def _has_enough_threads(self) -> bool:
        starts = islice(reversed(self._running.values()), _THREADS_FOR_QUICK_CALLS - 1, None)
        return time.monotonic() - next(starts, -math.inf) < _LOOK_WHILE_QUICK

    def _finish(self, claim: Claim, thread: WatchedThread) -> None:
        thread.callee, thread.resume = "", None
        thread.database.end_call()
        if len(connections.settings) > 1:
            _close_other_databases()
        with self._mutex:
            del self._running[claim]
            self._capacity.take(callee_of(claim.call), claim.instance.process, -1)
            self.finished += 1
            if claim in self._latest:
                self._latest.remove(claim)
                self._note_progress()
        self._on_finished()


def _close_other_databases() -> None:
    for database in connections.all(initialized_only=True):
        if database.alias != alias():
            del connections[database.alias]
            with suppress(Exception):
                database.close()
