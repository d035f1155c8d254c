"""Stops work that runs too long, in Python and in the database."""

from __future__ import annotations

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.db import transaction

from flows.exceptions import TimeLimitExceeded
from flows.models import direct
from flows.models.base import connection

#: Code that swallows the interruption gets another this much later.
_REPEAT_SECONDS = 1.0
_SQLITE_INSTRUCTIONS = 100_000
_MOST_MILLISECONDS = 2**31 - 1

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


@contextmanager
def bounded_atomic(seconds: float, *, lock_wait: float = 0) -> Iterator[None]:
    """A transaction whose queries the database ends, freeing its locks, should its worker be killed or stopped."""
    database = connection()
    is_outermost = not database.in_atomic_block
    with transaction.atomic(using=database.alias):
        if database.vendor == "sqlite":
            # Any call back into Python lets the alarm's handler run, and its exception aborts the query.
            database.connection.set_progress_handler(lambda: None, _SQLITE_INSTRUCTIONS)
        if database.vendor == "sqlite" or not is_outermost:
            yield
            return
        limit = min(math.ceil(seconds + 2) * 1000, _MOST_MILLISECONDS)
        settings = f"SET LOCAL statement_timeout = {limit}; SET LOCAL idle_in_transaction_session_timeout = {limit}"
        if lock_wait:
            settings += f"; SET LOCAL lock_timeout = {int(lock_wait * 1000)}"
        direct.begin_with(database, settings)
        yield
        direct.commit(database)


@contextmanager
def handling_alarms() -> Iterator[bool]:
    """Gives whether alarms can be had here. Installing the handler is slow, so a shift does it once."""
    global _is_handling
    if threading.current_thread() is not threading.main_thread() or not hasattr(signal, "setitimer"):
        yield False
    elif _is_handling:
        yield True
    else:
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
