"""SQLite has one write lock. Workers queue for it here, and leave gaps in which the site's requests can have it."""

from __future__ import annotations

import threading
import time

from flows.db.primary import connection

#: SQLite retries a blocked write every 100 ms at the slowest, so a gap this long is one that no request misses.
_GAP = 0.11
_LONGEST_STRETCH = 0.4
_POLL = 0.005


def is_single() -> bool:
    """Whether an open transaction keeps every other writer out."""
    return connection().vendor == "sqlite"


class WriteLock:
    """One for each process. A file beside the database extends it to the other workers."""

    def __init__(self, database_file: str) -> None:
        from filelock import FileLock

        self._threads = threading.Lock()
        self._processes = FileLock(f"{database_file}.flows-lock", thread_local=False)
        self._taken_at = self._held_since_gap = 0.0

    @property
    def held_for(self) -> float:
        return time.monotonic() - self._taken_at

    def acquire(self) -> None:
        self._threads.acquire()
        try:
            self._processes.acquire(poll_interval=_POLL)
        except BaseException:
            self._threads.release()
            raise
        self._taken_at = time.monotonic()

    def release(self) -> None:
        """Any thread may call it, since a call that has hung cannot."""
        self._held_since_gap += self.held_for
        if leaves_gap := self._held_since_gap > _LONGEST_STRETCH:
            self._held_since_gap = 0
            time.sleep(_GAP)
        self._processes.release()
        if leaves_gap:
            # Another process polls for the file, so it needs a moment to get it.
            time.sleep(2 * _POLL)
        self._threads.release()
