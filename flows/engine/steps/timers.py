"""When a waiting token's timers fire."""

from __future__ import annotations

from datetime import datetime, time, timedelta

from flows.engine.retries import LONGEST_WAIT
from flows.engine.run import Run
from flows.language.graph import EventWait, HumanTask, Node, TimedWait, Timer
from flows.models import Token, clock
from flows.models.tokens import TokenState

#: How often a date is read again, since `QuerySet.update` can change it unannounced.
_REREAD_SECONDS = 86400.0


def timers_of(step: Node) -> list[Timer]:
    if isinstance(step, TimedWait):
        return [step.timer]
    if isinstance(step, HumanTask):
        return [timer for timer in (step.expire, step.timeout) if timer]
    return [step.expire] if isinstance(step, EventWait) and step.expire else []


def begin_waiting(run: Run, token: Token) -> None:
    run.rest(token, TokenState.WAITING, None)


def has_fired(run: Run, token: Token, timer: Timer | None, by: float | None = None) -> bool:
    fires_at = None if timer is None else _fires_at(run, token, timer)
    return fires_at is not None and fires_at <= (by or run.batch.now)


def arm(run: Run, token: Token) -> None:
    """Make the token due at its earliest timer."""
    timers = timers_of(run.step_of(token))
    times = [at for timer in timers if (at := _fires_at(run, token, timer)) is not None]
    if any(timer.until for timer in timers):
        token.data = token.data | {"until": min(times, default=None)}
        times.append(run.batch.now + _REREAD_SECONDS)
    token.due, token.blocked_since = max(min(times), run.batch.now) if times else None, None


def _fires_at(run: Run, token: Token, timer: Timer) -> float | None:
    step = run.step_of(token)
    if isinstance(step, HumanTask) and timer is step.timeout and token.data.get("timedOut"):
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
        # A wait ends as its date begins; an expiry's date is the last valid day.
        instant = clock.instant(datetime.combine(value + timedelta(days=not isinstance(step, TimedWait)), time.min))
    return min(instant - run.instance.skipped_seconds, run.batch.now + LONGEST_WAIT)
