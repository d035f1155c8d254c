"""Stops work that runs too long, in Python and in the database."""

from __future__ import annotations

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from flows.exceptions import TimeLimitExceeded
from flows.models import direct
from flows.models.base import connection

#: Code that swallows the interruption gets another this much later.
_REPEAT_SECONDS = 1.0
_SQLITE_INSTRUCTIONS = 100_000
_MOST_MILLISECONDS = 2**31 - 1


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


def bound_transaction(seconds: float, *, lock_wait: float = 0) -> None:
    """Have the database end this transaction's queries and free its locks, should its worker be killed or stopped."""
    database = connection()
    if database.vendor == "sqlite":
        # Any call back into Python lets the alarm's handler run, and its exception aborts the query.
        database.connection.set_progress_handler(lambda: None, _SQLITE_INSTRUCTIONS)
    elif not database.savepoint_ids:
        limit = min(math.ceil(seconds + 2) * 1000, _MOST_MILLISECONDS)
        settings = f"SET LOCAL statement_timeout = {limit}; SET LOCAL idle_in_transaction_session_timeout = {limit}"
        if lock_wait:
            settings += f"; SET LOCAL lock_timeout = {int(lock_wait * 1000)}"
        direct.begin_with(database, settings)


@contextmanager
def _alarm(seconds: float) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread() or not hasattr(signal, "setitimer"):
        yield
        return
    armed = True

    def interrupt(*_: Any) -> None:
        if armed:
            raise _Interrupted

    earlier_handler = signal.signal(signal.SIGALRM, interrupt)
    earlier_timer = signal.setitimer(signal.ITIMER_REAL, seconds, _REPEAT_SECONDS)
    try:
        yield
    finally:
        armed = False
        signal.setitimer(signal.ITIMER_REAL, *earlier_timer)
        signal.signal(signal.SIGALRM, earlier_handler)


def exceeded(seconds: float) -> TimeLimitExceeded:
    return TimeLimitExceeded(f"Still running at its time limit of {seconds:g} s.")
