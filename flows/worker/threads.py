"""Starts the worker's threads, and replaces any that passes its time limit."""

from __future__ import annotations

import logging
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from types import TracebackType

from flows.db import borrowing
from flows.db.pool import Pool, Use
from flows.engine.calls import timeouts

logger = logging.getLogger("flows")

Target = Callable[["WatchedThread"], object]


class WatchedThread(threading.Thread):
    """A thread that borrows its connections, and whose time limits are enforced from outside."""

    def __init__(self, threads: Threads, name: str, use: Use, target: Target, resume: Target | None) -> None:
        super().__init__(name=name, daemon=True)
        self._threads, self.use, self._work = threads, use, target
        #: What the thread that replaces this one goes on with.
        self.resume = resume
        #: The callee whose code it is running.
        self.callee = ""
        self.abandoned_at = 0.0

    def run(self) -> None:
        self.watch = timeouts.Watch()
        self.database = borrowing.install(self._threads.pool, self.use, lambda: self.watch)
        self._threads.watched.add(self)
        try:
            self._work(self)
        except timeouts.Abandoned:
            pass
        finally:
            self._threads.watched.discard(self)


class Threads:
    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self.watched: set[WatchedThread] = set()
        #: Threads that were given up at their limit, and have not ended. Replaced whole, so any thread may read it.
        self.abandoned: list[WatchedThread] = []

    def start(self, name: str, use: Use, target: Target, *, resume: Target | None = None) -> None:
        WatchedThread(self, name, use, target, resume).start()

    def enforce_limits(self) -> None:
        """Never blocks: whatever may take time is left to the thread that takes over."""
        self.abandoned = [thread for thread in self.abandoned if thread.is_alive()]
        for thread in list(self.watched):
            if limit := thread.watch.abandon_if_late():
                thread.abandoned_at = time.monotonic()
                self.abandoned = [*self.abandoned, thread]
                self.start(thread.name, thread.use, partial(_take_over, thread, limit), resume=thread.resume)


def _take_over(old: WatchedThread, limit: timeouts.Limit, new: WatchedThread) -> None:
    error = timeouts.exceeded(limit.seconds).with_traceback(_traceback_of(old))
    new.callee = old.callee
    old.database.revoke()
    if cancel := old.watch.cancel:
        cancel()
    timeouts.interrupt(old)
    try:
        if limit.recover:
            limit.recover(error)
    except Exception:
        logger.exception("What passed its time limit could not be recorded. It runs again when its lease ends.")
    if new.resume:
        new.resume(new)


def _traceback_of(thread: threading.Thread) -> TracebackType | None:
    """Where the thread is now."""
    frame, traceback = sys._current_frames().get(thread.ident or 0), None
    while frame:
        traceback, frame = TracebackType(traceback, frame, frame.f_lasti, frame.f_lineno or 0), frame.f_back
    return traceback
