"""A worker's transactions. The database ends them, and so frees their locks, if the worker is killed or stopped."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

from django.db import Error as DatabaseError
from django.db import transaction

from flows.db.borrowing import Borrowing, used_as
from flows.db.pool import Use, session_of
from flows.db.primary import connection, execute
from flows.db.routines import REPORT, is_claim_lost
from flows.state import REPORT_SQL, Report

_SQLITE_INSTRUCTIONS = 100_000
_MOST_MILLISECONDS = 2**31 - 1


@contextmanager
def bounded_atomic(seconds: float, *, lock_wait: float = 0) -> Iterator[None]:
    database = connection()
    if isinstance(database, Borrowing):
        database.begin_with = _bounds(seconds, lock_wait)
        try:
            with transaction.atomic(using=database.alias):
                yield
        finally:
            database.begin_with = ""
        return
    # An ordinary connection: `flows.testing` runs flows on the test's own.
    is_outermost = not database.in_atomic_block
    if database.vendor == "postgresql" and "flows_reset" not in vars(database):
        vars(database)["flows_reset"] = session_of(database)[1]
    with transaction.atomic(using=database.alias):
        if database.vendor == "sqlite":
            # Any call back into Python lets the alarm's handler run, and its exception aborts the query.
            database.connection.set_progress_handler(lambda: None, _SQLITE_INSTRUCTIONS)
        elif is_outermost:
            execute(_bounds(seconds, lock_wait))
        yield


def wait_for_locks(seconds: float) -> None:
    """Change how long the statements of this transaction wait for a row's lock."""
    if connection().vendor == "postgresql":
        execute(f"SET LOCAL lock_timeout = {int(seconds * 1000)}")


def check_deferred_constraints() -> None:
    """Foreign keys would otherwise fail only at the commit. SQLite could check them only by reading whole tables."""
    if connection().vendor == "postgresql":
        execute("SET CONSTRAINTS ALL IMMEDIATE; SET CONSTRAINTS ALL DEFERRED")


def report(token_id: int, claim: str, due: float, outcome: Report, *, is_last: bool) -> bool:
    """Store an attempt's report, and return False if the claim is gone. If it `is_last`, the COMMIT may go with it.

    Whatever role or search path the call has set for its transaction is undone first.
    """
    database, values = connection(), (due, json.dumps(outcome), token_id, claim)
    reset = vars(database).get("flows_reset", "") if database.in_atomic_block else ""
    if isinstance(database, Borrowing):
        if not (loan := database.loan) or not loan.in_transaction:
            # The call wrote nothing, so this one statement needs no transaction.
            with database.autocommitting(), used_as(Use.REPORT):
                return bool(execute(REPORT_SQL, values))
        reset = loan.pooled.reset if loan.ran_own_sql or loan.is_pinned else ""
        is_outermost = len(database.atomic_blocks) == 1 and not database.needs_rollback
        # The routine raises to stop the COMMIT, and the server logs a statement that raises. Vars may be secrets.
        if is_last and is_outermost and database.vendor == "postgresql" and not outcome.get("vars"):
            return _report_and_commit(database, reset, values)
    if reset:
        execute(reset)
    return bool(execute(REPORT_SQL, values))


def _report_and_commit(database: Borrowing, reset: str, values: tuple[float, str, int, str]) -> bool:
    due, text, token_id, claim = values
    quoted = text.replace("\\", "\\\\").replace("'", "''")
    try:
        database.commit_with(
            f"{reset and reset + '; '}SELECT {REPORT.name}({due!r}, E'{quoted}', {token_id:d}, '{claim}')"
        )
    except DatabaseError as error:
        if is_claim_lost(error):
            return False
        raise
    return True


def has_begun() -> bool:
    """Whether a statement sent now would be part of a transaction that has done something."""
    database = connection()
    if isinstance(database, Borrowing):
        return bool(database.loan and database.loan.in_transaction)
    return database.in_atomic_block


def is_strict() -> bool:
    """Whether calls on this thread run above READ COMMITTED."""
    database = connection()
    return isinstance(database, Borrowing) and database.lender.is_strict


def was_cut_off(error: BaseException) -> bool:
    """Whether the error came from losing the database, which is no failure of any step's."""
    database = connection()
    if not isinstance(error, DatabaseError):
        return False
    if isinstance(database, Borrowing):
        return database.was_cut_off or not database.is_usable()
    if database.connection is not None and not database.in_atomic_block and not database.is_usable():
        database.close()
    return database.connection is None


@lru_cache(maxsize=64)
def _bounds(seconds: float, lock_wait: float = 0) -> str:
    limit = min(math.ceil(seconds + 2) * 1000, _MOST_MILLISECONDS)
    bounds = f"SET LOCAL statement_timeout = {limit}; SET LOCAL idle_in_transaction_session_timeout = {limit}"
    return f"{bounds}; SET LOCAL lock_timeout = {int(lock_wait * 1000)}" if lock_wait else bounds
