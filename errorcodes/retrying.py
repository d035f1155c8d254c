"""Running a transaction again when its failure says that this is safe."""

from __future__ import annotations

import random
import time
from collections.abc import Callable
from functools import partial, wraps
from inspect import isasyncgenfunction, isgeneratorfunction
from itertools import count
from typing import Any, cast, overload

from asgiref.sync import iscoroutinefunction
from django.db import transaction

from errorcodes.assignment import Function, assign_codes
from errorcodes.entries import is_retryable
from errorcodes.exceptions import EngineError
from errorcodes.providers import is_conflict

FIRST_PAUSE = 0.05
LONGEST_PAUSE = 1.0


@overload
def retry_when_safe(function: Function, /) -> Function: ...
@overload
def retry_when_safe(*, attempts: int = 5, using: str | None = None) -> Callable[[Function], Function]: ...
def retry_when_safe(function: Any = None, /, *, attempts: int = 5, using: str | None = None) -> Any:
    """Run a function in a transaction of its own, and again after a conflict or another retryable code."""
    if not isinstance(attempts, int) or attempts < 1:
        raise ValueError(f"attempts must be a whole number of at least 1, not {attempts!r}.")
    decorate = partial(_retrying, attempts=attempts, using=using)
    return decorate if function is None else decorate(function)


def _retrying(function: Function, attempts: int, using: str | None) -> Function:
    if not callable(function):
        raise TypeError("retry_when_safe takes its options by name, as in @retry_when_safe(attempts=3).")
    if iscoroutinefunction(function) or isasyncgenfunction(function) or isgeneratorfunction(function):
        raise TypeError("A transaction cannot span an async function or a generator. Decorate a plain function.")

    @wraps(function)
    def run(*args: Any, **kwargs: Any) -> Any:
        # Inside another transaction, try only once: it keeps its locks and snapshot, so only its owner can retry.
        allowed = 1 if _inside_transaction(using) else attempts
        for attempt in count(1):
            committed: list[bool] = []
            try:
                with assign_codes(), transaction.atomic(using=using):
                    # Note the commit first, so that the work is not repeated if a later commit hook fails.
                    transaction.on_commit(partial(committed.append, True), using=using)
                    return function(*args, **kwargs)
            except EngineError as error:
                if committed or attempt == allowed or not (is_retryable(error.code) or is_conflict(error)):
                    raise
            time.sleep(random.uniform(0.5, 1) * min(FIRST_PAUSE * 2 ** min(attempt - 1, 10), LONGEST_PAUSE))

    # If this is a view, opt out of ATOMIC_REQUESTS, inside whose transaction it would never be retried.
    return cast(Function, transaction.non_atomic_requests(using)(run))


def _inside_transaction(using: str | None) -> bool:
    connection = transaction.get_connection(using)
    if not connection.in_atomic_block:
        return not connection.get_autocommit()
    # As for atomic(durable=True), the transaction that a TestCase holds does not count.
    return not getattr(connection.atomic_blocks[-1], "_from_testcase", False)
