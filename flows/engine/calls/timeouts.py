"""Time limits for calls, gates and batches.

A worker's threads are watched from outside, since a thread that waits in a socket cannot be interrupted. One that
passes its limit is abandoned, and a new thread runs the limit's `recover` function. Elsewhere, as in
`flows.testing`, SIGALRM interrupts the main thread.
"""

from __future__ import annotations

import ctypes
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from flows.exceptions import TimeLimitExceeded

#: Takes over from a thread that was abandoned at its limit.
Recover = Callable[[TimeLimitExceeded], object]

#: Code that swallows the interruption gets another this much later.
_REPEAT_SECONDS = 1.0

_this_thread = threading.local()


class Interrupted(SystemExit):
    """A SystemExit, so that `except Exception` lets it by, and psycopg cancels the query that it is waiting for."""


class Abandoned(Interrupted):
    """Another thread has taken over this one's work. Nothing but the top of the thread may catch it."""


def time_limit(seconds: float, recover: Recover | None = None) -> AbstractContextManager[Any]:
    """Stop the block after `seconds`. If it ran for longer, it raises TimeLimitExceeded however it ended.

    Without `recover`, that of the enclosing limit applies.
    """
    watch = current_watch()
    return Limit(watch, seconds, recover) if watch else _alarm_limit(seconds)


def exceeded(seconds: float) -> TimeLimitExceeded:
    return TimeLimitExceeded(f"Still running at its time limit of {seconds:g} s.")


def current_watch() -> Watch | None:
    return getattr(_this_thread, "watch", None)


def interrupt(thread: threading.Thread) -> None:
    """Raise Abandoned in a thread, as soon as it next runs Python code."""
    if thread.is_alive():
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread.ident or 0), ctypes.py_object(Abandoned))


def in_background(function: Callable[[], object], *, wait: float) -> None:
    """Run something that may hang and whose failure does not matter, and wait a while for it."""

    def run() -> None:
        with suppress(Exception):
            function()

    thread = threading.Thread(target=run, name="flows-background", daemon=True)
    thread.start()
    thread.join(wait)


class Watch:
    """The time limit that one thread is under. As a context manager, it stops that thread's clock."""

    def __init__(self) -> None:
        #: The limit that ends first.
        self.limit: Limit | None = None
        self.is_abandoned = False
        #: Called when the thread is abandoned, to cancel the coroutine that it waits for.
        self.cancel: Callable[[], object] | None = None
        self.mutex = threading.Lock()
        self._stopped_at: float | None = None
        self._stopped_for = 0.0
        _this_thread.watch = self

    def now(self) -> float:
        """The thread's clock, in seconds. It stands still while the thread waits for a connection."""
        return (self._stopped_at or time.monotonic()) - self._stopped_for

    def stopwatch(self) -> Callable[[], float]:
        """Returns a function that gives the thread's seconds since now, or 0 while its clock stands still."""
        began = self.now()
        return lambda: 0 if self._stopped_at else self.now() - began

    def abandon_if_late(self) -> Limit | None:
        """Called from outside. Returns the limit that the thread has passed, once."""
        if self.limit is None or self.now() < self.limit.ends:
            return None
        with self.mutex:
            if self.is_abandoned or self._stopped_at or self.limit is None or self.now() < self.limit.ends:
                return None
            self.is_abandoned = True
            return self.limit

    def __enter__(self) -> None:
        with self.mutex:
            if self.is_abandoned:
                raise Abandoned
            self._stopped_at = time.monotonic()

    def __exit__(self, *error: object) -> None:
        with self.mutex:
            self._stopped_for += time.monotonic() - (self._stopped_at or 0)
            self._stopped_at = None


@dataclass(slots=True)
class Limit:
    watch: Watch
    seconds: float
    recover: Recover | None
    ends: float = math.inf
    outer: Limit | None = None

    def __enter__(self) -> None:
        watch = self.watch
        self.ends, self.outer = watch.now() + self.seconds, watch.limit
        if self.outer and not self.recover:
            self.recover = self.outer.recover
        if self.outer is None or self.ends < self.outer.ends:
            watch.limit = self

    def __exit__(self, kind: object, error: BaseException | None, traceback: Any) -> None:
        with self.watch.mutex:
            if self.watch.is_abandoned:
                raise Abandoned
            self.watch.limit = self.outer
        if self.watch.now() >= self.ends:
            raise exceeded(self.seconds).with_traceback(traceback) from None


@contextmanager
def _alarm_limit(seconds: float) -> Iterator[None]:
    began = time.monotonic()
    try:
        with _alarm(seconds):
            yield
    except (Exception, Interrupted) as error:
        if isinstance(error, Interrupted) or time.monotonic() - began >= seconds:
            raise exceeded(seconds).with_traceback(error.__traceback__) from None
        raise
    if time.monotonic() - began >= seconds:
        raise exceeded(seconds)


@contextmanager
def _alarm(seconds: float) -> Iterator[None]:
    is_possible = threading.current_thread() is threading.main_thread() and hasattr(signal, "setitimer")
    if not is_possible or math.isinf(seconds):
        yield
        return
    is_armed = True

    def on_alarm(*_: Any) -> None:
        if is_armed:
            raise Interrupted

    handler = signal.signal(signal.SIGALRM, on_alarm)
    timer = signal.setitimer(signal.ITIMER_REAL, seconds, _REPEAT_SECONDS)
    try:
        yield
    finally:
        is_armed = False
        signal.setitimer(signal.ITIMER_REAL, *timer)
        signal.signal(signal.SIGALRM, handler)
