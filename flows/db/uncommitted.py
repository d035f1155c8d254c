"""Tells whether something done inside a transaction has since been rolled back.

Django has no rollback hook, so this wraps the public methods with which a connection ends a transaction or a savepoint.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from django.db.backends.base.base import BaseDatabaseWrapper

from flows.db.borrowing import Borrowing
from flows.db.primary import connection

_LOG = "flows_uncommitted"


class Uncommitted:
    """Stands for what has just been written on this connection."""

    def __init__(self) -> None:
        database = connection()
        self.is_rolled_back = False
        self.committed = database.autocommit and not database.in_atomic_block
        if not self.committed:
            (vars(database).get(_LOG) or _Log(database)).writes.append(self)

    def __getstate__(self) -> dict[str, bool]:
        """A copy hears nothing more of the transaction, and so assumes that it commits."""
        return {"committed": not self.is_rolled_back, "is_rolled_back": self.is_rolled_back}


class _Log:
    """The writes of one connection's open transaction, oldest first."""

    def __init__(self, database: BaseDatabaseWrapper) -> None:
        self._database = database
        self.writes: list[Uncommitted] = []
        #: How many writes came before each savepoint. One that is missing is older than every write.
        self._savepoints: dict[str | None, int] = {}
        vars(database)[_LOG] = self
        for name, around in (
            ("commit", self._commit),
            ("rollback", self._abandon),
            ("close", self._close),
            ("savepoint", self._savepoint),
            ("savepoint_commit", self._savepoint_commit),
            ("savepoint_rollback", self._savepoint_rollback),
        ):
            setattr(database, name, partial(around, getattr(database, name)))

    def settle(self) -> None:
        for write in self.writes:
            write.committed = True
        self.writes, self._savepoints = [], {}

    def _commit(self, commit: Callable[[], None]) -> None:
        commit()
        self.settle()

    def _abandon(self, end: Callable[[], None]) -> None:
        self._undo(0)
        self._savepoints = {}
        end()

    def _close(self, close: Callable[[], None]) -> None:
        # On a worker's thread, closing leaves the transaction as it is.
        close() if isinstance(self._database, Borrowing) else self._abandon(close)

    def _savepoint(self, make: Callable[[], Any]) -> Any:
        sid = make()
        if self.writes:
            self._savepoints[sid] = len(self.writes)
        return sid

    def _savepoint_commit(self, release: Callable[[str], None], sid: str) -> None:
        release(sid)
        self._savepoints.pop(sid, None)

    def _savepoint_rollback(self, roll_back: Callable[[str], None], sid: str) -> None:
        roll_back(sid)
        self._undo(self._savepoints.get(sid, 0))

    def _undo(self, kept: int) -> None:
        for write in self.writes[kept:]:
            write.is_rolled_back = True
        del self.writes[kept:]
