"""The connections of one worker process, which its threads borrow for a statement or a transaction.

Two are kept for the engine. Of the rest, calls that may hold one while they wait leave one for reads and reports.
"""

from __future__ import annotations

import os
import socket
import threading
import time
from contextlib import suppress
from enum import Enum, auto
from queue import SimpleQueue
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
_IDLE_SECONDS = 30.0


class Use(Enum):
    #: The dispatcher and the renewal of leases.
    ENGINE = auto()
    #: Given back before any of the user's code runs again: a read, or a report.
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
        #: The isolation level of the site's transactions, and the SQL that undoes a `SET LOCAL` of the role or path.
        self.isolation, self.reset = "READ COMMITTED", ""
        if self.is_sqlite:
            return
        self.isolation, self.reset = session_of(self.owner)

    def run(self, statements: str) -> None:
        with self.owner.wrap_database_errors:
            self.raw.cursor().execute(statements)

    def cut_off(self) -> None:
        """Stop the running query and roll back, from a thread other than the one that is using it."""
        with suppress(Exception):
            self.raw.interrupt() if self.is_sqlite else self.raw.cancel()
        with suppress(Exception):
            if self.is_sqlite:
                self.raw.rollback()
            else:
                # Closing it would free memory that the other thread may be reading.
                with socket.socket(fileno=os.dup(self.raw.fileno())) as duplicate:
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
        for_calls = _slots(size - _FOR_THE_ENGINE)
        self._slots = {
            Use.ENGINE: (_slots(_FOR_THE_ENGINE),),
            Use.BRIEF: (for_calls,),
            Use.OPEN_ENDED: (_slots(size - _FOR_THE_ENGINE - 1), for_calls),
        }
        self._idle: list[Pooled] = []
        self._mutex = threading.Lock()

    def borrow(self, use: Use, *, writes: bool) -> Pooled:
        """Wait for a connection, and on SQLite for the write lock too. Raises if the database cannot be reached."""
        if writes and self.write_lock:
            self.write_lock.acquire()
        for slots in self._slots[use]:
            slots.get()
        try:
            return self._connection()
        except BaseException:
            self.give_back(None, use, writes=writes)
            raise

    def give_back(self, pooled: Pooled | None, use: Use, *, writes: bool) -> None:
        """With None, the borrower has got rid of the connection, and frees only its place."""
        if pooled:
            pooled.idle_since = time.monotonic()
            with self._mutex:
                self._idle.append(pooled)
        for slots in self._slots[use]:
            slots.put(None)
        if writes and self.write_lock:
            self.write_lock.release()

    def extend_leases_if_held_up(self, pooled: Pooled) -> None:
        """After a long hold of SQLite's write lock, which kept every worker from renewing, add that time to leases."""
        if self.write_lock and (held := self.write_lock.held_for) > conf.seconds(conf.setting("LEASE")) / 6:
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
