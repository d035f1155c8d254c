"""Classifies a database error by the driver's code and the exception's class, never by its message."""

from typing import NamedTuple

from django import db
from django.db.transaction import TransactionManagementError

from errorcodes.chains import causes, passed_through
from errorcodes.codes import Code


class Failure(NamedTuple):
    message: str
    code: Code | None = None
    http_status: int = 500


SERIALIZATION = Failure("Another transaction changed the same data first.", Code.OPTIMISTIC_LOCKING, 409)
DEADLOCK = Failure("The transaction was in a deadlock with another one.", Code.DEADLOCK, 409)
BUSY = Failure("The database is locked by another transaction.", Code.DEADLOCK, 409)
FOREIGN_KEY = Failure("A foreign key would refer to a row that does not exist.", Code.FOREIGN_KEY, 409)
PROTECTED = Failure("A row cannot be deleted while a foreign key refers to it.", Code.FOREIGN_KEY, 409)
TOO_LARGE = Failure("A value is too long or too large for its column.", Code.COLUMN_TOO_SMALL, 400)
UNIQUE = Failure("A value that must be unique is already in use.", http_status=409)
NOT_NULL = Failure("A column that needs a value was given none.")
CHECK = Failure("A row breaks a check constraint.")
LOCK_TIMEOUT = Failure("A lock is held by another transaction.", http_status=409)
CANCELLED = Failure("A database query was cancelled or ran out of time.")

# PostgreSQL and CockroachDB. CockroachDB's 40003 is left out: the transaction may have committed.
_BY_SQLSTATE = {
    "40001": SERIALIZATION,
    "40P01": DEADLOCK,
    "23503": FOREIGN_KEY,
    "23001": PROTECTED,
    "22001": TOO_LARGE,
    "22003": TOO_LARGE,
    "23505": UNIQUE,
    "23502": NOT_NULL,
    "23514": CHECK,
    "55P03": LOCK_TIMEOUT,
    "57014": CANCELLED,
}
_BY_SQLITE_NAME = {
    "SQLITE_BUSY_SNAPSHOT": SERIALIZATION,
    "SQLITE_BUSY": BUSY,
    "SQLITE_BUSY_RECOVERY": BUSY,
    "SQLITE_BUSY_TIMEOUT": BUSY,
    "SQLITE_LOCKED_SHAREDCACHE": BUSY,
    "SQLITE_CONSTRAINT_FOREIGNKEY": FOREIGN_KEY,
    "SQLITE_TOOBIG": TOO_LARGE,
    "SQLITE_CONSTRAINT_UNIQUE": UNIQUE,
    "SQLITE_CONSTRAINT_PRIMARYKEY": UNIQUE,
    "SQLITE_CONSTRAINT_NOTNULL": NOT_NULL,
    "SQLITE_CONSTRAINT_CHECK": CHECK,
    "SQLITE_INTERRUPT": CANCELLED,
}
_BY_MYSQL_NUMBER = {
    1020: SERIALIZATION,
    1213: DEADLOCK,
    1216: FOREIGN_KEY,
    1217: FOREIGN_KEY,
    1451: FOREIGN_KEY,
    1452: FOREIGN_KEY,
    1264: TOO_LARGE,
    1406: TOO_LARGE,
    1062: UNIQUE,
    1048: NOT_NULL,
    3819: CHECK,
    1205: LOCK_TIMEOUT,
}
# By the class names that PEP 249 fixes, which Django and every driver share.
_BY_CLASS_NAME = {
    "TransactionManagementError": Failure("A transaction was used wrongly, or after it had failed."),
    "IntegrityError": Failure("A row breaks a constraint of the database."),
    "DataError": Failure("The database cannot accept a value."),
    "OperationalError": Failure("The database could not be reached, or could not carry out a query."),
    "InterfaceError": Failure("The connection to the database is closed or unusable."),
    "ProgrammingError": Failure("The database rejected a query, or lacks a table or a column."),
    "NotSupportedError": Failure("The database does not support the operation."),
}
_UNKNOWN = Failure("A database operation failed.")
_DRIVERS = {"sqlite3", "psycopg", "psycopg2", "MySQLdb", "pymysql"}


def is_database_error(error: BaseException) -> bool:
    """Whether it is a database error of Django's or of a driver's. Django does not wrap some calls, such as COPY."""
    return isinstance(error, db.Error) or any(
        cls.__name__ == "Error" and cls.__module__.partition(".")[0] in _DRIVERS for cls in type(error).__mro__
    )


def driver_error(error: BaseException) -> Exception | None:
    """Find the driver's error among the causes. If Django refused without asking the driver, return Django's."""
    found: Exception | None = None
    for link in causes(error):
        # The cause of a Django database error is the driver's error. That is not so of
        # TransactionManagementError, which anything can cause.
        wrapped = isinstance(found, db.Error) and not isinstance(found, TransactionManagementError)
        if isinstance(link, Exception) and (wrapped or is_database_error(link)):
            found = link
            if not isinstance(link, db.Error):
                break
    return found


def classify(error: BaseException) -> Failure:
    """The kind of failure that a result of `driver_error` stands for."""
    names = (cls.__name__ for cls in type(error).__mro__)
    by_class = next((_BY_CLASS_NAME[name] for name in names if name in _BY_CLASS_NAME), _UNKNOWN)
    return _by_driver_code(error) or _found_by_django(error) or by_class


def _by_driver_code(error: BaseException) -> Failure | None:
    if name := getattr(error, "sqlite_errorname", None):
        return _BY_SQLITE_NAME.get(name)
    # Try MySQL's error number before the SQLSTATE, which is the same for a deadlock and a serialization failure.
    if error.args and isinstance(error.args[0], int):
        return _BY_MYSQL_NUMBER.get(error.args[0])
    return _BY_SQLSTATE.get(getattr(error, "sqlstate", None) or getattr(error, "pgcode", None) or "")


def _found_by_django(error: BaseException) -> Failure | None:
    from django.db.models import ProtectedError, RestrictedError  # Importing errorcodes must not load the ORM.

    if isinstance(error, ProtectedError | RestrictedError):
        return PROTECTED
    if isinstance(error, db.IntegrityError) and passed_through(error, "django.db.backends", "check_constraints"):
        return FOREIGN_KEY
    return None
