"""Decides what follows a failed attempt, and when. It uses neither the ORM nor the clock."""

# A step that is no call fails in `interpreter.execute`. A lost worker is first dealt with by `reports.lease_ended`, or
# outside a call by `isolation`.

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from typing import Any, cast

from flows.language.graph import Edge, FailurePolicy, Retry
from flows.state import StoredFailure

MOST_CONFLICTS = 10
MOST_DEATHS = 3
#: A century: later than anyone waits, and early enough to be a date.
LONGEST_WAIT = 100 * 365 * 86400.0
#: For this long on one visit, a RetryAfter spends no attempt.
LONGEST_SNOOZE = 86400.0
#: Each snooze adds this to the least wait, so that `RetryAfter(0)` cannot call as fast as it can for a day.
_LEAST_SNOOZE_STEP = 0.01


class FailureKind(StrEnum):
    FAULT = "fault"
    PERMANENT = "permanent"
    BUSINESS = "business"
    CONFLICT = "conflict"
    DEATH = "death"


@dataclass(frozen=True, kw_only=True)
class Failure:
    """Why an attempt failed, in a form that is safe to store and show."""

    kind: FailureKind
    message: str
    code: int
    #: The name of a BusinessError.
    name: str | None = None
    #: The wait that the failure itself asks for, in seconds.
    delay: float | None = None
    #: How many more attempts an external worker asks for.
    retries: int | None = None
    traceback: str = ""

    @property
    def retry_after(self) -> float | None:
        """The seconds that a RetryAfter asks for. None for any other failure."""
        return min(self.delay, LONGEST_WAIT) if self.delay is not None and self.retries is None else None

    def stored(self) -> StoredFailure:
        values: Any = dict(vars(self))
        values["nature"] = values.pop("kind")
        return cast(StoredFailure, values)

    @classmethod
    def restore(cls, stored: StoredFailure) -> Failure:
        values: dict[str, Any] = dict(stored)
        return cls(kind=FailureKind(values.pop("nature")), **values)


class Next(Enum):
    #: Run again at once, without using up an attempt.
    RERUN = auto()
    #: Wait as long as a RetryAfter says, without using up an attempt.
    SNOOZE = auto()
    RETRY = auto()
    STALL = auto()


CALLS_AGAIN = (Next.RERUN, Next.SNOOZE, Next.RETRY)


def judge(
    failure: Failure, policy: FailurePolicy, *, default: Retry, used: int, streak: int, snoozed: float, is_probe: bool
) -> Next | Edge:
    """Decide whether a failed call is run again, retried later, stalled, or routed along the returned edge.

    `used` counts earlier failed attempts, and `streak` the conflicts or deaths in a row, this one included.
    `snoozed` is the seconds since the visit's first RetryAfter.
    """
    caught = failure.name if failure.kind == FailureKind.BUSINESS else failure.code
    if caught is not None and caught in policy.catch:
        return Edge("catch", policy.catch[caught], str(caught))
    match failure.kind:
        case FailureKind.BUSINESS:
            return Next.STALL
        case FailureKind.CONFLICT if streak < MOST_CONFLICTS:
            return Next.RERUN
        case FailureKind.DEATH if streak < MOST_DEATHS:
            return Next.RERUN
        case FailureKind.FAULT if failure.retry_after is not None and snoozed + failure.retry_after <= LONGEST_SNOOZE:
            return Next.SNOOZE
        case FailureKind.FAULT if is_probe:
            return Next.RERUN
        case FailureKind.FAULT if _follows_worker(failure, policy) or used < further_attempts(policy, default):
            return Next.RETRY
    return Edge("onError", policy.on_error) if policy.handled else Next.STALL


def further_attempts(policy: FailurePolicy, default: Retry) -> int:
    """Return how many retries a call gets. With `onError` and no `retry`, it gets none."""
    return policy.retry.count if policy.retry else 0 if policy.handled else default.count


def next_attempt_at(
    failure: Failure, policy: FailurePolicy, *, default: Retry, used: int, failed_at: float, chance: float
) -> float:
    """Return when to retry. `used` counts this failure too, and `chance` is a random number from 0 to 1."""
    if failure.delay is not None and (failure.retries is None or _follows_worker(failure, policy)):
        return failed_at + min(failure.delay, LONGEST_WAIT)
    retry = policy.retry or default
    return failed_at + wait(
        every=retry.every.after(failed_at) - failed_at,
        failures=used,
        backoff=retry.backoff,
        cap=retry.max_every.after(failed_at) - failed_at if retry.max_every else LONGEST_WAIT,
        jitter=retry.jitter * chance,
    )


def snooze_ends(failure: Failure, *, earlier: int, failed_at: float) -> float:
    """Return when to call again after a RetryAfter that follows so many `earlier` ones."""
    return failed_at + max(failure.retry_after or 0, earlier * _LEAST_SNOOZE_STEP)


def wait(*, every: float, failures: int, backoff: float = 1, cap: float = LONGEST_WAIT, jitter: float = 0) -> float:
    """Return the seconds to wait after so many failures. Jitter comes after the cap, so capped waits spread out too."""
    try:
        grown = every * float(backoff) ** (failures - 1)
    except OverflowError:
        grown = cap
    return max(every, min(grown, cap)) * (1 + jitter)


def _follows_worker(failure: Failure, policy: FailurePolicy) -> bool:
    """Whether an external worker's own retry count applies, as it does if the step has no `retry` or `onError`."""
    return bool(failure.retries) and not policy.retry and not policy.handled
