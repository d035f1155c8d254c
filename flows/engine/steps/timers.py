"""When a waiting token's timers fire."""

from __future__ import annotations

from datetime import datetime, time, timedelta

from flows.db import clock
from flows.engine.calls.retries import LONGEST_WAIT
from flows.engine.run import Run
from flows.language.graph import HumanTask, Timer
from flows.models import Token
from flows.state import TokenState

#: How often a waiting step reads the record again, since `QuerySet.update` can change it unannounced.
_REREAD_SECONDS = 86400.0


def begin_waiting(run: Run, token: Token) -> None:
    run.set_state(token, TokenState.WAITING, None)


def has_fired(run: Run, token: Token, timer: Timer | None, by: float | None = None) -> bool:
    """Whether the timer has fired by the time `by`, or by now."""
    fires_at = None if timer is None else _fires_at(run, token, timer)
    return fires_at is not None and fires_at <= (by or run.batch.now)


def arm(run: Run, token: Token) -> None:
    """Make the token due at its earliest timer."""
    step = run.step_of(token)
    times = [at for timer in step.timers if (at := _fires_at(run, token, timer)) is not None]
    if step.watched:
        token.keep({"until": min(times, default=None)})
        times.append(run.batch.now + _REREAD_SECONDS)
    token.due, token.blocked_since = max(min(times), run.batch.now) if times else None, None


def _fires_at(run: Run, token: Token, timer: Timer) -> float | None:
    """Return when the timer fires, or None if its date is unset or it is a timeout that has fired already."""
    if token.data.get("timedOut") and timer is run.process.steps_of(HumanTask)[token.step].timeout:
        return None
    if timer.after:
        return timer.after.after(token.since)
    assert timer.until is not None
    value = run.read(timer.until)
    if value is None:
        return None
    if isinstance(value, datetime):
        instant = clock.instant(value)
    elif value.year >= 9999:
        return None
    else:
        day = value if run.step_of(token).fires_as_date_begins else value + timedelta(days=1)
        instant = clock.instant(datetime.combine(day, time.min))
    return min(instant - run.instance.skipped_seconds, run.batch.now + LONGEST_WAIT)
