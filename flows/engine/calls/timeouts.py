"""Stops work that runs too long."""

from __future__ import annotations

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from flows.exceptions import TimeLimitExceeded

#: Code that swallows the interruption gets another this much later.
_REPEAT_SECONDS = 1.0

_is_handling = _armed = False


class _Interrupted(SystemExit):
    """A SystemExit, so that `except Exception` lets it by, and psycopg cancels the query that it is waiting for."""


@contextmanager
def time_limit(seconds: float, *, grace: float = 0) -> Iterator[None]:
    """Interrupt the block after `seconds` and `grace`. If it ran past `seconds`, it has failed however it ended."""
    began = time.monotonic()
    try:
        with _alarm(seconds + grace):
            yield
    except (Exception, _Interrupted) as error:
        if isinstance(error, _Interrupted) or time.monotonic() - began >= seconds:
            raise exceeded(seconds).with_traceback(error.__traceback__) from None
        raise
    if time.monotonic() - began >= seconds:
        raise exceeded(seconds)


def handling_alarms() -> AbstractContextManager[bool]:
    """Gives whether alarms can be had here. Installing the handler is slow, so a shift does it once."""
    if threading.current_thread() is not threading.main_thread() or not hasattr(signal, "setitimer"):
        return nullcontext(False)
    return nullcontext(True) if _is_handling else _handler()


@contextmanager
def _handler() -> Iterator[bool]:
    global _is_handling
    earlier, _is_handling = signal.signal(signal.SIGALRM, _interrupt), True
    try:
        yield True
    finally:
        _is_handling = False
        signal.signal(signal.SIGALRM, earlier)


@contextmanager
def _alarm(seconds: float) -> Iterator[None]:
    global _armed
    with handling_alarms() as is_possible:
        if not is_possible:
            yield
            return
        was_armed, _armed = _armed, True
        earlier = signal.setitimer(signal.ITIMER_REAL, seconds, _REPEAT_SECONDS)
        try:
            yield
        finally:
            _armed = was_armed
            signal.setitimer(signal.ITIMER_REAL, *earlier)


def _interrupt(*_: Any) -> None:
    if _armed:
        raise _Interrupted


def exceeded(seconds: float) -> TimeLimitExceeded:
    return TimeLimitExceeded(f"Still running at its time limit of {seconds:g} s.")
