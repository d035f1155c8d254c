"""Steps that batches keep deferring, for a locked record or a slow gate. One thread waits for them, one at a time."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable

from flows.db import borrowing
from flows.engine import isolation
from flows.engine.advance import release
from flows.worker.calls import CallThreads
from flows.worker.threads import WatchedThread

logger = logging.getLogger("flows")


class BlockedSteps:
    def __init__(self, calls: CallThreads, on_moved: Callable[[], object]) -> None:
        self._calls, self._on_moved = calls, on_moved
        self._changed = threading.Condition()
        #: Token ids, in the order that they came.
        self._waiting: dict[int, None] = {}
        self._is_stopping = False
        self.has_stopped = threading.Event()

    def add(self, token_ids: list[int]) -> None:
        if token_ids:
            with self._changed:
                self._waiting |= dict.fromkeys(token_ids)
                self._changed.notify()

    def stop(self) -> None:
        with self._changed:
            self._is_stopping = True
            self._changed.notify()

    def run(self, thread: WatchedThread) -> None:
        while token_id := self._next():
            try:
                release(self._calls.make(isolation.advance_blocked(token_id, self._calls.capacity())))
            except Exception:
                logger.warning("A deferred step could not be taken.", exc_info=True)
                thread.database.end_call()
            borrowing.refresh_other_databases()
            self._on_moved()
        self.has_stopped.set()

    def _next(self) -> int | None:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._is_stopping)
            if self._is_stopping:
                return None
            token_id = next(iter(self._waiting))
            del self._waiting[token_id]
            return token_id
