"""On SQLite, which has one write lock, workers take turns at it and leave gaps for the site's requests."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING

from flows.db.primary import connection

if TYPE_CHECKING:
    from filelock import BaseFileLock

#: SQLite retries a blocked write every 100 ms at the slowest, so a gap this long is one that no request misses.
_GAP = 0.11
_LONGEST_STRETCH = 0.4
_POLL = 0.005

_held_since_gap = 0.0


@contextmanager
def held() -> Iterator[None]:
    global _held_since_gap
    lock = _lock()
    if lock is None or lock.is_locked:
        yield
        return
    with lock.acquire(poll_interval=_POLL):
        began = time.monotonic()
        yield
        _held_since_gap += time.monotonic() - began
        left_gap = _held_since_gap > _LONGEST_STRETCH
        if left_gap:
            _held_since_gap = 0
            time.sleep(_GAP)
    if left_gap:
        time.sleep(2 * _POLL)


@contextmanager
def released() -> Iterator[None]:
    """For a call that holds no transaction."""
    global _held_since_gap
    lock = _lock()
    if lock is None or not lock.is_locked:
        yield
        return
    lock.release()
    began = time.monotonic()
    try:
        yield
    finally:
        lock.acquire(poll_interval=_POLL)
        _held_since_gap -= time.monotonic() - began


def is_single() -> bool:
    """Whether an open transaction keeps every other writer out."""
    return connection().vendor == "sqlite"


def _lock() -> BaseFileLock | None:
    database = connection()
    if database.vendor != "sqlite" or database.is_in_memory_db():  # type: ignore[attr-defined]
        return None
    return _file_lock(str(database.settings_dict["NAME"]), os.getpid())


@cache
def _file_lock(database_file: str, process_id: int) -> BaseFileLock:
    from filelock import FileLock

    return FileLock(f"{database_file}.flows-lock")
