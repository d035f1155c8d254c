"""The `connection` of a worker's thread. To Django it is always open, but it holds a real one only while it needs to.

`atomic()` is entered as usual and sends nothing. A plain ORM read borrows a connection and gives it back. Anything
else begins the transaction, which keeps its connection until it ends.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Any

from django.db import Error as DatabaseError
from django.db import InterfaceError, OperationalError, connections
from django.db.backends.base.base import BaseDatabaseWrapper

from flows.db import cursors
from flows.db.pool import Pool, Pooled, Use
from flows.db.primary import alias, connection

#: How long a call waits for a database that cannot be reached, or for SQLite's lock.
_OUTAGE_SECONDS = 60.0
_RETRY_SECONDS = 0.25

if TYPE_CHECKING:
    _Base = BaseDatabaseWrapper
else:
    _Base = object


@dataclass(slots=True)
class _Loan:
    pooled: Pooled
    #: The driver's cursors that are open.
    cursors: set[Any] = field(default_factory=set)
    in_transaction: bool = False
    #: The borrower has used the driver's connection, or changed its session. It is kept until the call ends.
    is_pinned: bool = False
    #: It has run SQL that the ORM did not write, which may have set a role or a search path.
    ran_own_sql: bool = False
    #: It must not be lent again.
    is_spoilt: bool = False


class Borrowing(_Base):
    """Mixed into the site's own DatabaseWrapper class."""

    def __init__(self, pool: Pool, use: Use, waiting: Callable[[], AbstractContextManager[Any]]) -> None:
        """Time that is spent inside `waiting` does not count towards a time limit."""
        super().__init__(connections.settings[alias()], alias())
        self.lender, self.use, self._waiting = pool, use, waiting
        self.autocommit = True
        #: The next cursor is for one statement that writes nothing.
        self.is_reading = False
        #: The next cursor is for one write of the ORM's, which a BEGIN can travel with.
        self.is_writing = False
        #: Sent along with the next BEGIN.
        self.begin_with = ""
        #: The last connection was lost, or none could be had.
        self.was_cut_off = False
        self.loan: _Loan | None = None
        self._unsent_savepoints: list[str] = []
        self._is_revoked = self._is_making_cursor = self._has_wrappers = False
        self.features = pool.features or self.features
        #: Whether the site's backend does more than Django's for each cursor, as one that sets a tenant's schema does.
        self._is_extended = pool.backend._cursor is not BaseDatabaseWrapper._cursor  # type: ignore[attr-defined]
        self._mutex = threading.Lock()
        #: On SQLite, held during a statement, so that none slips in after a revocation's rollback.
        self.executing: AbstractContextManager[Any] = threading.RLock() if pool.write_lock else nullcontext()
        plain: Any = self.ops.compiler
        self.ops.compiler = lambda name: cursors.compiler(name, plain(name))  # type: ignore[method-assign,assignment]

    def revoke(self) -> None:
        """From another thread: stop the running query, roll back, and refuse every later one."""
        with self._mutex:
            loan, self.loan, self._is_revoked = self.loan, None, True
        if loan:
            loan.pooled.cancel_query()
            with self.executing:
                loan.pooled.cut_off(list(loan.cursors))
                self.lender.extend_leases_if_held_up(loan.pooled)
            self.lender.give_back(loan.pooled, is_sound=False)

    def end_call(self) -> None:
        """Give back whatever the user's code has kept, and forget what it left on this object."""
        if loan := self.loan:
            loan.is_spoilt |= loan.in_transaction or bool(loan.cursors)
            self._give_back()
        self.autocommit, self.in_atomic_block, self.needs_rollback = True, False, False
        self.atomic_blocks, self.savepoint_ids, self.run_on_commit, self.execute_wrappers = [], [], [], []
        self.queries_log.clear()
        self._has_wrappers = False
        if self._is_extended and not self._is_revoked:
            type(self).__init__(self, self.lender, self.use, self._waiting)

    def commit_with(self, statements: str) -> None:
        """Send a transaction's last statements and its COMMIT in one trip. Django's commit then finds nothing to do."""
        assert self.loan
        self.loan.pooled.run(f"{statements}; COMMIT")
        self.loan.in_transaction = False

    @contextmanager
    def autocommitting(self) -> Iterator[None]:
        """Run statements outside the atomic block, which must not have begun its transaction."""
        earlier, self.autocommit = self.autocommit, True
        try:
            yield
        finally:
            self.autocommit = earlier

    def give_back_if_done(self) -> None:
        loan = self.loan
        if loan and not (loan.in_transaction or loan.cursors or loan.is_pinned):
            self._give_back()

    # What follows replaces Django's own methods.

    def ensure_connection(self) -> None:
        if not self._is_making_cursor:
            self._prepare().is_pinned = True
            self._send_begin()

    def get_autocommit(self) -> bool:
        return self.autocommit

    def set_autocommit(self, autocommit: bool, force_begin_transaction_with_broken_autocommit: bool = False) -> None:
        self.validate_no_atomic_block()
        self.autocommit = autocommit
        self._unsent_savepoints = []
        if not autocommit and self.loan:
            self._prepare()
        elif autocommit and self.run_commit_hooks_on_set_autocommit_on:
            self.run_commit_hooks_on_set_autocommit_on = False
            self.run_and_clear_commit_hooks()

    def close(self) -> None:
        """The pool decides when a connection is closed."""

    def close_if_unusable_or_obsolete(self) -> None:
        """As `close`."""

    def is_usable(self) -> bool:
        return not self._is_revoked and (self.loan is None or self.loan.pooled.owner.is_usable())

    def make_cursor(self, cursor: Any) -> Any:
        return cursors.CountedCursor(cursor, self)

    def make_debug_cursor(self, cursor: Any) -> Any:
        return cursors.counted(super().make_debug_cursor(cursor))

    def _cursor(self, name: str | None = None) -> Any:
        self._send_begin()
        self._prepare()
        self._is_making_cursor = True
        try:
            return super()._cursor(name)  # type: ignore[misc]
        finally:
            self._is_making_cursor = False

    def create_cursor(self, name: str | None = None) -> Any:
        cursor: Any = super().create_cursor(name)
        if name and not self.autocommit:
            # Django goes by the driver's autocommit, which is always on here.
            cursor._withhold = False
        return cursor

    def _commit(self) -> None:
        self._end("COMMIT")

    def _rollback(self) -> None:
        self._end("ROLLBACK")

    def _savepoint(self, sid: str) -> None:
        if self.loan and self.loan.in_transaction:
            self.loan.pooled.run(self.ops.savepoint_create_sql(sid))
        else:
            self._unsent_savepoints.append(sid)

    def _savepoint_commit(self, sid: str) -> None:
        if sid in self._unsent_savepoints:
            del self._unsent_savepoints[self._unsent_savepoints.index(sid) :]
        else:
            super()._savepoint_commit(sid)  # type: ignore[misc]

    def _savepoint_rollback(self, sid: str) -> None:
        if sid not in self._unsent_savepoints:
            super()._savepoint_rollback(sid)  # type: ignore[misc]

    def _prepare(self) -> _Loan:
        """Borrow a connection if there is none, and begin the transaction if this statement belongs in one."""
        # Above READ COMMITTED, a read must share its snapshot with the writes that follow.
        only_reads = self.is_reading and (self.autocommit or not self.lender.is_strict)
        for_orm_write, self.is_reading, self.is_writing = self.is_writing, False, False
        began = time.monotonic()
        while True:
            try:
                loan = self.loan or self._borrow(only_reads=only_reads)
                if not (self.autocommit or only_reads or loan.in_transaction):
                    self._begin(loan, may_wait=for_orm_write)
                return loan
            except OperationalError:
                # Nothing has been sent on this connection, so trying again loses nothing.
                if self.loan and (self.loan.cursors or self.loan.is_pinned):
                    raise
                if self.loan:
                    self.loan.is_spoilt = True
                    self._give_back()
                if self.use is Use.ENGINE or time.monotonic() - began > _OUTAGE_SECONDS:
                    self.was_cut_off = True
                    raise
                with self._waiting():
                    time.sleep(_RETRY_SECONDS)

    def _send_begin(self) -> None:
        """The cursor that a BEGIN was kept for has run nothing, and this use of the connection may bypass ours."""
        if self.loan and self.loan.pooled.unsent:
            self.loan.pooled.run("")

    def _borrow(self, *, only_reads: bool) -> _Loan:
        if self._is_revoked:
            raise InterfaceError("The attempt has passed its time limit, so it can no longer use the database.")
        use = Use.BRIEF if only_reads and self.use is Use.OPEN_ENDED else self.use
        with self._waiting():
            pooled = self.lender.borrow(use, writes=not only_reads)
            loan = self.loan = _Loan(pooled)
        self.connection, self.was_cut_off = pooled.raw, False
        if pooled.owner.execute_wrappers and not self._has_wrappers:
            # Those that `connection_created` receivers have added.
            self.execute_wrappers[:0], self._has_wrappers = pooled.owner.execute_wrappers, True
        if not pooled.is_sqlite:
            # Django would otherwise ask the server, once for each thread.
            vars(self).setdefault("pg_version", pooled.owner.pg_version)
        return loan

    def _begin(self, loan: _Loan, *, may_wait: bool) -> None:
        savepoints = [self.ops.savepoint_create_sql(sid) for sid in self._unsent_savepoints]
        if loan.pooled.is_sqlite:
            with self._waiting():
                for statement in ("BEGIN IMMEDIATE", *savepoints):
                    loan.pooled.run(statement)
        else:
            level = "READ COMMITTED" if self.use is Use.ENGINE else loan.pooled.isolation
            statements = "; ".join(filter(None, [f"BEGIN ISOLATION LEVEL {level}", self.begin_with, *savepoints]))
            loan.pooled.begin(statements, may_wait=may_wait and not (loan.cursors or loan.is_pinned))
        loan.in_transaction, self._unsent_savepoints = True, []

    def _end(self, statement: str) -> None:
        loan = self.loan
        if self._is_revoked and statement == "COMMIT":
            raise InterfaceError("The attempt has passed its time limit, so its writes were undone.")
        if loan and loan.in_transaction:
            try:
                loan.pooled.run(statement)
            except DatabaseError:
                # After a COMMIT that failed, Django rolls back. A ROLLBACK that fails leaves nothing to save.
                if statement == "COMMIT":
                    raise
                self._give_back()
            loan.in_transaction = False
        self.give_back_if_done()

    def _give_back(self) -> None:
        with self._waiting():
            with self._mutex:
                loan, self.loan, self.connection = self.loan, None, None
            if loan is None:
                return
            pooled = loan.pooled
            if self.errors_occurred or pooled.owner.errors_occurred:
                self.errors_occurred = pooled.owner.errors_occurred = False
                self.was_cut_off = not pooled.owner.is_usable()
            self.lender.extend_leases_if_held_up(pooled)
            if self._is_extended:
                # With no connection to close, this only has the backend forget what it knew of the session.
                callbacks = self.run_on_commit
                super().close()
                self.run_on_commit = callbacks
            is_sound = not (self.was_cut_off or loan.is_spoilt or loan.in_transaction)
            if not is_sound:
                pooled.close()
            if self.was_cut_off:
                # The others have probably gone the same way.
                self.lender.close_idle(0)
            self.lender.give_back(pooled, is_sound=is_sound)


def install(pool: Pool, use: Use, waiting: Callable[[], AbstractContextManager[Any]]) -> Borrowing:
    """Make this thread's connection to the engine's database one that borrows from the pool."""
    database: Borrowing = _wrapper_class(pool.backend)(pool, use, waiting)
    connections[alias()] = database
    return database


@cache
def _wrapper_class(backend: type[Any]) -> type[Any]:
    return type(backend.__name__, (Borrowing, backend), {})


def refresh_other_databases() -> None:
    """As between requests, drop this thread's other connections if they are broken or too old."""
    if len(connections.settings) > 1:
        for database in connections.all(initialized_only=True):
            with suppress(DatabaseError):
                database.close_if_unusable_or_obsolete()


def end_call() -> None:
    if isinstance(database := connection(), Borrowing):
        database.end_call()


@contextmanager
def used_as(use: Use) -> Iterator[None]:
    """Say how long this thread's next connections will be held. Outside a worker it changes nothing."""
    database: Any = connection()
    earlier, database.use = getattr(database, "use", None), use
    try:
        yield
    finally:
        database.use = earlier
