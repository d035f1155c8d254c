"""A worker's transactions, which the database ends, freeing their locks, should the worker be killed or stopped."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import Any, Self

from django.db import transaction

from flows.db import direct, uncommitted
from flows.db.primary import connection

_SQLITE_INSTRUCTIONS = 100_000
_MOST_MILLISECONDS = 2**31 - 1


@contextmanager
def bounded_atomic(seconds: float, *, lock_wait: float = 0) -> Iterator[None]:
    database = connection()
    is_outermost = not database.in_atomic_block
    with transaction.atomic(using=database.alias):
        if database.vendor == "sqlite":
            # Any call back into Python lets the alarm's handler run, and its exception aborts the query.
            database.connection.set_progress_handler(lambda: None, _SQLITE_INSTRUCTIONS)
        if database.vendor == "sqlite" or not is_outermost:
            yield
            return
        direct.begin_with(database, _bounds(seconds, lock_wait))
        yield
        direct.commit(database)


class Relay:
    """The transactions of calls that follow each other. The trip that commits one can begin the next.

    Django's atomic block then stays open between them, at most until the relay's own `with` ends.
    """

    def __init__(self) -> None:
        self.database = connection()
        self._block = ExitStack()
        self._seconds = 0.0
        self._is_open = self._is_passed_on = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        self._is_open = False
        self._block.__exit__(*error)

    @contextmanager
    def turn(self, seconds: float) -> Iterator[None]:
        """One call's transaction."""
        if not self._is_open:
            self._block.enter_context(bounded_atomic(seconds))
            self._is_open, self._seconds = True, seconds
        self._is_passed_on = False
        try:
            yield
        except BaseException as error:
            self.__exit__(type(error), error, error.__traceback__)
            raise
        if self._is_passed_on:
            uncommitted.settle(self.database)
        else:
            self.__exit__(None, None, None)

    def plan_ending(self, *, is_followed: bool) -> str:
        """Gives what must be sent behind the turn's last statement; blank if it is to commit in the ordinary way.

        A turn that follows must have the same limit.
        """
        if not direct.owns_transaction(self.database):
            return ""
        # Users' commit callbacks must run outside any transaction.
        self._is_passed_on = is_followed and direct.can_begin(self.database) and uncommitted.are_alone(self.database)
        return f"COMMIT; BEGIN; {_bounds(self._seconds)}" if self._is_passed_on else "COMMIT"


@lru_cache(maxsize=64)
def _bounds(seconds: float, lock_wait: float = 0) -> str:
    limit = min(math.ceil(seconds + 2) * 1000, _MOST_MILLISECONDS)
    bounds = f"SET LOCAL statement_timeout = {limit}; SET LOCAL idle_in_transaction_session_timeout = {limit}"
    return f"{bounds}; SET LOCAL lock_timeout = {int(lock_wait * 1000)}" if lock_wait else bounds
