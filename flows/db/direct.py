"""The statements that surround every call, sent straight to libpq where there is one.

A trip through Django's and psycopg's cursors costs more than such a statement does, and a call makes few others.
"""

from __future__ import annotations

from functools import cache
from importlib import import_module
from typing import Any

from django.db.backends.base.base import BaseDatabaseWrapper

_IDLE, _IN_TRANSACTION = 0, 2
_FATAL_ERROR = 7


def is_idle(database: BaseDatabaseWrapper) -> bool:
    return _status(database) == _IDLE


def owns_transaction(database: BaseDatabaseWrapper) -> bool:
    """Whether the open atomic block is the outermost, and fit to commit."""
    return _status(database) == _IN_TRANSACTION and len(database.atomic_blocks) == 1 and not database.needs_rollback


def can_begin(database: BaseDatabaseWrapper) -> bool:
    """Whether a bare BEGIN gives the transaction that the settings ask for."""
    return database.connection.isolation_level is None


def begin_with(database: BaseDatabaseWrapper, statements: str) -> None:
    """Run the first statements of an atomic block, in the same trip as its BEGIN."""
    if is_idle(database) and can_begin(database):
        _send(database, f"BEGIN; {statements}")
        return
    with database.cursor() as cursor:
        cursor.execute(statements)


def commit(database: BaseDatabaseWrapper) -> None:
    """Last thing in an outermost atomic block. Django's own commit then finds nothing to send."""
    if owns_transaction(database):
        _send(database, "COMMIT")


def call(database: BaseDatabaseWrapper, routine: str, *arguments: str | float, then: str = "") -> None:
    """The statements in `then` go in the same trip, and run only if the routine does not raise. Text must be ASCII."""
    with database.wrap_database_errors:
        quote = _psycopg().pq.Escaping(database.connection.pgconn).escape_literal
        literals = [quote(each.encode("ascii")).decode() if isinstance(each, str) else repr(each) for each in arguments]
    _send(database, f"SELECT {routine}({', '.join(literals)}); {then}")


def _status(database: BaseDatabaseWrapper) -> int | None:
    libpq = getattr(database.connection, "pgconn", None)
    return None if libpq is None else int(libpq.transaction_status)


def _send(database: BaseDatabaseWrapper, statements: str) -> None:
    with database.wrap_database_errors:
        result = database.connection.pgconn.exec_(statements.encode())
        if result.status == _FATAL_ERROR:
            psycopg = _psycopg()
            try:
                kind = psycopg.errors.lookup((result.error_field(psycopg.pq.DiagnosticField.SQLSTATE) or b"").decode())
            except KeyError:
                kind = psycopg.OperationalError
            raise kind(result.get_error_message(), info=result)


@cache
def _psycopg() -> Any:
    return import_module("psycopg")
