"""The database's clock, as Unix time, so that machines whose own clocks differ agree on what is due."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from django.conf import settings
from django.utils import timezone

from flows.db.primary import connection

_TRUSTED_SECONDS = 60.0

_read_at = -float("inf")
_offset = 0.0
_skipped = 0.0


def now() -> float:
    """Return the time, counted on from the last reading. It may trail the database by one reply, and never leads it."""
    if _is_set_by_a_test():
        return time.time() + _skipped
    if time.monotonic() - _read_at > _TRUSTED_SECONDS:
        read()
    return time.monotonic() + _offset + _skipped


def read() -> None:
    """Read the database's clock, and store its offset from this process's monotonic clock."""
    global _read_at, _offset
    if _is_set_by_a_test():
        return
    database = connection()
    if database.vendor == "postgresql":
        with database.cursor() as cursor:
            cursor.execute("SELECT extract(epoch FROM clock_timestamp())::float8")
            reading = cursor.fetchone()[0]
    else:
        reading = time.time()
    # The offset comes first, as another thread uses it as soon as it sees a recent reading.
    read_at = time.monotonic()
    _offset, _read_at = reading - read_at, read_at


def _is_set_by_a_test() -> bool:
    """Whether freezegun or time-machine is at work. Their time then counts, and no reading may outlast it."""
    if (machine := sys.modules.get("time_machine")) and machine.escape_hatch.is_travelling():
        return True
    return getattr(time.time, "__module__", None) == "freezegun.api"


def moment(instant: float | None = None) -> datetime:
    """Convert a Unix time, or now, to the datetime that a DateTimeField takes."""
    aware = datetime.fromtimestamp(now() if instant is None else instant, UTC)
    return aware if settings.USE_TZ else timezone.make_naive(aware, timezone.get_default_timezone())


def local(value: datetime) -> datetime:
    """Convert to the site's time zone. A naive time is in it already."""
    return value.astimezone(timezone.get_default_timezone()) if value.tzinfo else value


def instant(value: datetime) -> float:
    """Convert a datetime to Unix time."""
    return (value if value.tzinfo else value.replace(tzinfo=timezone.get_default_timezone())).timestamp()


@contextmanager
def skipping() -> Iterator[Callable[[float], None]]:
    """For tests: gives a function that puts this process's clock forward, until the block ends."""
    global _skipped

    def skip(seconds: float) -> None:
        global _skipped
        _skipped += seconds

    try:
        yield skip
    finally:
        _skipped = 0.0
