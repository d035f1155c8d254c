"""The connections of one worker process, which its threads borrow for a statement or a transaction.

Two are kept for the engine, and a report may use one of those. Of the rest, calls that hold one while they wait leave
one for reads.
"""

from __future__ import annotations

import os
import socket
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from enum import Enum, auto
from importlib import import_module
from queue import Empty, SimpleQueue
from typing import Any

from django.db import Error as DatabaseError
from django.db import connections

from flows import conf
from flows.db.primary import alias
from flows.db.write_lock import WriteLock

_FOR_THE_ENGINE = 2
LEAST_SIZE = _FOR_THE_ENGINE + 2
#: A connection that has been idle for longer is tested before it is lent.
_TRUSTED_SECONDS = 1.0
_JUST_USED_SECONDS = 0.02
_IDLE_SECONDS = 30.0
#: libpq's status of a result, and of a connection.
_FATAL_ERROR, _CONNECTED = 7, 0


class Use(Enum):
    #: The dispatcher and the renewal of leases.
    ENGINE = auto()
    #: An attempt's report, or its progress.
    REPORT = auto()
    #: Given back before any of the user's code runs again, as after a read.
    BRIEF = auto()
    #: Held for as long as the user's code likes.
    OPEN_ENDED = auto()


class Pooled:
    """One connection, in the driver's autocommit mode: its borrower sends BEGIN and COMMIT."""

    def __init__(self, backend: type[Any]) -> None:
        given = connections.settings[alias()]
        options = {key: value for key, value in given["OPTIONS"].items() if key != "pool"}
        self.owner: Any = backend(given | {"OPTIONS": options, "AUTOCOMMIT": True}, alias())
        self.owner.inc_thread_sharing()
        self.owner.ensure_connection()
        self.raw: Any = self.owner.connection
        self.is_sqlite: bool = self.owner.vendor == "sqlite"
        self.idle_since = time.monotonic()
        #: What its borrower has taken from the pool: the slots that it fills, and whether SQLite's write lock.
        self.slots: tuple[SimpleQueue[None], ...] = ()
        self.writes = False
        #: A BEGIN that will travel with the next statement.
        self.unsent = ""
        #: The isolation level of the site's transactions, and the SQL that undoes a `SET LOCAL` of the role or path.
        self.isolation, self.reset = "READ COMMITTED", ""
        if self.is_sqlite:
            return
        self.isolation, self.reset = session_of(self.owner)

    def run(self, statements: str) -> None:
        statements, self.unsent = self.unsent + statements, ""
        with self.owner.wrap_database_errors:
            libpq = getattr(self.raw, "pgconn", None)
            if libpq is None:
                self.raw.cursor().execute(statements)
                return
            # Every call that writes comes here twice, and psycopg's cursor costs more than these statements do.
            result = libpq.exec_(statements.encode())
            if result.status == _FATAL_ERROR:
                errors = import_module("psycopg.errors")
                raise (
                    errors.error_from_result(result)
                    if libpq.status == _CONNECTED
                    else errors.OperationalError(result.get_error_message())
                )

    def begin(self, statements: str, *, may_wait: bool) -> None:
        """Send a transaction's first statements, or keep them for the next trip.

        A connection that has been idle may be dead, which is harmless only if this trip finds it out.
        """
        binds_here = hasattr(self.raw, "pgconn") and not self.owner.features.uses_server_side_binding
        if may_wait and binds_here and time.monotonic() - self.idle_since < _JUST_USED_SECONDS:
            self.unsent = f"{statements}; "
        else:
            self.run(statements)

    def cancel_query(self) -> None:
        with suppress(Exception):
            self.raw.interrupt() if self.is_sqlite else self.raw.cancel()

    def cut_off(self, cursors: Iterable[Any]) -> None:
        """Roll back, from a thread other than the one that is using it."""
        if self.is_sqlite:
            # A cursor that has rows left keeps its locks.
            for end in (*(cursor.close for cursor in cursors), self.raw.rollback):
                with suppress(Exception):
                    end()
            return
        # Closing it would free memory that the other thread may be reading.
        with suppress(Exception), socket.socket(fileno=os.dup(self.raw.fileno())) as duplicate:
            duplicate.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        with suppress(DatabaseError):
            self.owner.close()


def session_of(database: Any) -> tuple[str, str]:
    """Return a PostgreSQL connection's isolation level, and the SQL that restores its present role and search path."""
    names = ("default_transaction_isolation", "role", "search_path")
    with database.cursor() as cursor:
        cursor.execute("SELECT current_setting(%s), current_setting(%s), current_setting(%s)", names)
        level, role, path = cursor.fetchone()
    if "isolation_level" in database.settings_dict["OPTIONS"]:
        level = database.isolation_level.name.replace("_", " ")
    role = "NONE" if role == "none" else database.ops.compose_sql("%s", [role])
    return level.upper(), f"SET LOCAL ROLE {role}; SET LOCAL search_path = {path or 'DEFAULT'}"


class Pool:
    def __init__(self, size: int) -> None:
        database = connections.create_connection(alias())
        self.backend: Any = type(database)
        self.write_lock = WriteLock(str(database.settings_dict["NAME"])) if database.vendor == "sqlite" else None
        #: Whether the site's transactions are above READ COMMITTED. Known once there has been a connection.
        self.is_strict = False
        #: SQLite's features are found by asking a connection, which must not begin a call's transaction.
        self.features = database.features if self.write_lock else None
        database.inc_thread_sharing()
        for_calls, for_engine = _slots(size - _FOR_THE_ENGINE), _slots(_FOR_THE_ENGINE)
        self._slots = {
            Use.ENGINE: (for_engine,),
            Use.REPORT: (_slots(1), for_engine),
            Use.BRIEF: (for_calls,),
            Use.OPEN_ENDED: (_slots(size - _FOR_THE_ENGINE - 1), for_calls),
        }
        self._idle: list[Pooled] = []
        self._mutex = threading.Lock()

    def borrow(self, use: Use, *, writes: bool) -> Pooled:
        """Wait for a connection, and on SQLite for the write lock too. Raises if the database cannot be reached."""
        if writes and self.write_lock:
            self.write_lock.acquire()
        taken = self._take(use)
        try:
            pooled = self._connection()
        except BaseException:
            self._free(taken, writes=writes)
            raise
        pooled.slots, pooled.writes = taken, writes
        return pooled

    def give_back(self, pooled: Pooled, *, is_sound: bool) -> None:
        """One that is not sound has been closed or cut off, and only its slots are free again."""
        taken, writes = pooled.slots, pooled.writes
        if is_sound:
            pooled.idle_since = time.monotonic()
            with self._mutex:
                self._idle.append(pooled)
        self._free(taken, writes=writes)

    def _take(self, use: Use) -> tuple[SimpleQueue[None], ...]:
        if use is Use.REPORT:
            with suppress(Empty):
                self._slots[Use.BRIEF][0].get_nowait()
                return self._slots[Use.BRIEF]
        for slots in self._slots[use]:
            slots.get()
        return self._slots[use]

    def _free(self, taken: tuple[SimpleQueue[None], ...], *, writes: bool) -> None:
        for slots in taken:
            slots.put(None)
        if writes and self.write_lock:
            self.write_lock.release()

    def extend_leases_if_held_up(self, pooled: Pooled) -> None:
        """After a long hold of SQLite's write lock, which kept every worker from renewing, add that time to leases."""
        held = self.write_lock.held_for if self.write_lock and pooled.writes else 0
        if held and held > conf.seconds(conf.setting("LEASE")) / 6:
            with suppress(DatabaseError):
                pooled.run(f"UPDATE flows_token SET due = due + {held!r} WHERE state = 'running' AND topic = ''")

    def close_idle(self, seconds: float = _IDLE_SECONDS) -> None:
        before = time.monotonic() - seconds
        with self._mutex:
            stale = [pooled for pooled in self._idle if pooled.idle_since <= before]
            self._idle = [pooled for pooled in self._idle if pooled.idle_since > before]
        for pooled in stale:
            pooled.close()

    def _connection(self) -> Pooled:
        while True:
            with self._mutex:
                pooled = self._idle.pop() if self._idle else None
            if pooled is None:
                pooled = Pooled(self.backend)
                self.is_strict = pooled.isolation in ("REPEATABLE READ", "SERIALIZABLE")
                return pooled
            if time.monotonic() - pooled.idle_since < _TRUSTED_SECONDS or pooled.owner.is_usable():
                return pooled
            pooled.close()


def _slots(count: int) -> SimpleQueue[None]:
    """A semaphore. This one is written in C, and every call takes two."""
    slots: SimpleQueue[None] = SimpleQueue()
    for _ in range(count):
        slots.put(None)
    return slots
