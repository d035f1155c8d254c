"""The cursors and query compilers of a connection that borrows: they tell it when it needs a real one, and how long."""

from __future__ import annotations

import re
from functools import cache
from typing import Any

from django.db import InterfaceError
from django.db.backends.utils import CursorWrapper
from django.db.models import Func
from django.db.models.expressions import RawSQL

#: Statements whose effect outlasts their transaction.
_SESSION_STATE = re.compile(
    r"(^|;)\s*(SET\s+(?!LOCAL|TRANSACTION|CONSTRAINTS)|CREATE\s+TEMP|LISTEN|PREPARE|PRAGMA|ATTACH)"
    r"|set_config|advisory_lock",
    re.IGNORECASE,
)
_NO_TRANSACTION = 0
#: How the ORM's and the engine's statements begin. They are long, and not worth searching.
_ORDINARY = ('SELECT "', "SELECT token.", "UPDATE ", "INSERT ", "DELETE ", "WITH write")


class CountedCursor(CursorWrapper):
    """Keeps its connection borrowed while it is open, and refuses to run once that has gone back."""

    db: Any

    def __init__(self, cursor: Any, db: Any) -> None:
        super().__init__(cursor, db)
        self._loan = db.loan
        if self._loan:
            self._loan.cursors.add(cursor)

    def close(self) -> None:
        loan, self._loan = self._loan, None
        if loan and loan is self.db.loan:
            loan.cursors.discard(self.cursor)
            try:
                self.cursor.close()
            finally:
                self.db.give_back_if_done()

    def _execute_with_wrappers(self, sql: Any, params: Any, many: bool, executor: Any) -> Any:
        with self.db.executing:
            loan = self._loan
            if loan is None or loan is not self.db.loan:
                raise InterfaceError("The cursor is closed, or belongs to an attempt that has ended.")
            if not str(sql).startswith(_ORDINARY):
                loan.ran_own_sql = True
                if _SESSION_STATE.search(str(sql)):
                    loan.is_pinned = loan.is_spoilt = True
            return super()._execute_with_wrappers(sql, params, many, executor)  # type: ignore[misc]

    def _execute(self, sql: Any, params: Any, *rest: Any) -> Any:
        pooled = self._loan.pooled
        if not pooled.unsent:
            return super()._execute(sql, params, *rest)  # type: ignore[misc]
        begin, pooled.unsent = pooled.unsent, ""
        try:
            super()._execute(begin + sql, params, *rest)  # type: ignore[misc]
        except Exception:
            if pooled.raw.pgconn.transaction_status == _NO_TRANSACTION:
                # The statement could not even be parsed, so the BEGIN has not run either.
                pooled.run(begin)
            raise
        while self.cursor.nextset():
            pass
        return self.cursor


def counted(wrapper: Any) -> CountedCursor:
    """The counted form of a backend's own cursor wrapper, such as the one that logs queries."""
    kind: Any = type(wrapper)
    made: CountedCursor = _counted_class(kind)(wrapper.cursor, wrapper.db)
    return made


@cache
def _counted_class(base: Any) -> Any:
    return type(base.__name__, (CountedCursor, base), {})


@cache
def compiler(name: str, base: Any) -> Any:
    """The compiler of that name. It tells its connection whether the next cursor is for a read or a write."""
    if name in ("SQLUpdateCompiler", "SQLInsertCompiler", "SQLDeleteCompiler"):

        class Writing(base):  # type: ignore[misc]
            def execute_sql(self, *args: Any, **named: Any) -> Any:
                self.connection.is_writing = True
                try:
                    return super().execute_sql(*args, **named)
                finally:
                    self.connection.is_writing = False

        return Writing

    class Reading(base):  # type: ignore[misc]
        def execute_sql(self, result_type: Any = "multi", chunked_fetch: bool = False, *args: Any, **named: Any) -> Any:
            # An iterator's cursor stays open while the user's code runs.
            self.connection.is_reading = not chunked_fetch
            try:
                return super().execute_sql(result_type, chunked_fetch, *args, **named)
            finally:
                self.connection.is_reading = False

        def as_sql(self, *args: Any, **named: Any) -> Any:
            """Subqueries come through here too. SQL that the user wrote may call a function that writes."""
            query = self.query
            parts = (part for annotation in query.annotations.values() for part in annotation.flatten())
            if query.select_for_update or query.extra or any(type(part) in (Func, RawSQL) for part in parts):
                self.connection.is_reading = False
            return super().as_sql(*args, **named)

    return Reading
