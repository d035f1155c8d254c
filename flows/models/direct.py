"""The statements that surround every call, sent straight to libpq where there is one.

A trip through Django's and psycopg's cursors costs more than such a statement does, and a call makes few others.
"""

from __future__ import annotations

from typing import Any

from django.db.backends.base.base import BaseDatabaseWrapper

_IDLE, _IN_TRANSACTION = 0, 2
_FATAL_ERROR = 7


def begin_with(database: BaseDatabaseWrapper, statements: str) -> None:
    """Run the first statements of an atomic block, in the same trip as its BEGIN."""
    libpq = getattr(database.connection, "pgconn", None)
    if libpq is None or libpq.transaction_status != _IDLE or database.connection.isolation_level is not None:
        with database.cursor() as cursor:
            cursor.execute(statements)
        return
    with database.wrap_database_errors:
        _checked(libpq.exec_(f"BEGIN; {statements}".encode()))


def commit(database: BaseDatabaseWrapper) -> None:
    """Last thing in an outermost atomic block. Django's own commit then finds nothing to send."""
    libpq = getattr(database.connection, "pgconn", None)
    if libpq is not None and libpq.transaction_status == _IN_TRANSACTION and not database.needs_rollback:
        with database.wrap_database_errors:
            _checked(libpq.exec_(b"COMMIT"))


def update(database: BaseDatabaseWrapper, statement: str, *params: str | float) -> int:
    """Returns how many rows were changed. Text must be ASCII."""
    libpq = getattr(database.connection, "pgconn", None)
    if libpq is None or (database.in_atomic_block and libpq.transaction_status == _IDLE):
        with database.cursor() as cursor:
            cursor.execute(statement, params)
            return int(cursor.rowcount)
    database.validate_no_broken_transaction()
    numbered = statement % tuple(f"${number}" for number in range(1, len(params) + 1))
    with database.wrap_database_errors:
        result = libpq.exec_params(numbered.encode(), [str(param).encode("ascii") for param in params])
        return int(_checked(result).command_tuples)


def _checked(result: Any) -> Any:
    if result.status != _FATAL_ERROR:
        return result
    from psycopg import OperationalError, errors, pq

    message = result.get_error_message()
    try:
        error_class = errors.lookup((result.error_field(pq.DiagnosticField.SQLSTATE) or b"").decode())
    except KeyError:
        error_class = OperationalError
    raise error_class(message)
