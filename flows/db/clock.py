"""The database's clock, as Unix time, so that machines whose own clocks differ agree on what is due."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import UTC, datetime

from django.conf import settings
from django.utils import timezone

from flows.db.primary import connection

_TRUSTED_SECONDS = 60.0
#: A reply that took longer than this is a poor reading, so the database is asked again, a few times at most.
_PROMPT_REPLY, _MOST_READINGS = 0.002, 4

_read_at = -float("inf")
#: What to add to the monotonic clock, and by how much that may fall short. Replaced together, as threads share them.
_reading = 0.0, 0.0
_skipped = 0.0


def now(*, never_behind: bool = False) -> float:
    """Return the time, counted on from the last reading. It may trail the database by one reply, and never leads it.

    With `never_behind` it is the other way round, for a time that a wait is counted from.
    """
    if _is_set_by_a_test():
        return time.time() + _skipped
    if time.monotonic() - _read_at > _TRUSTED_SECONDS:
        read()
    offset, doubt = _reading
    return time.monotonic() + offset + doubt * never_behind + _skipped


def read() -> None:
    """Read the database's clock, and store its offset from this process's monotonic clock."""
    global _read_at, _reading
    if _is_set_by_a_test():
        return
    readings = [_ask()]
    while readings[-1][1] > _PROMPT_REPLY and len(readings) < _MOST_READINGS:
        readings.append(_ask())
    # The offset comes first, as another thread uses it as soon as it sees a recent reading.
    _reading, _read_at = min(readings, key=lambda reading: reading[1]), time.monotonic()


def _ask() -> tuple[float, float]:
    database = connection()
    with database.cursor() if database.vendor == "postgresql" else nullcontext() as cursor:
        asked_at = time.monotonic()
        if cursor:
            cursor.execute("SELECT extract(epoch FROM clock_timestamp())::float8")
        answer = cursor.fetchone()[0] if cursor else time.time()
        answered_at = time.monotonic()
    return answer - answered_at, answered_at - asked_at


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
