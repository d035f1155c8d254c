"""A breaker opens when its dependency keeps failing, lets single probes through, and closes when one succeeds.

A RetryAfter opens it too, for just the time that it names.
"""

from __future__ import annotations

import logging

from django.db.models import QuerySet
from django.db.models.functions import Random

from flows import conf, signals
from flows.db import bulk, clock
from flows.db.primary import atomic
from flows.engine.calls import retries
from flows.engine.calls.retries import Failure, FailureKind
from flows.models import Breaker, ProcessInstance, Token
from flows.state import IN_ATTEMPT

logger = logging.getLogger("flows")

#: While a probe is under way, the next in line looks this often whether it still is. So no probe can be lost.
_PROBE_CHECK_SECONDS = 1.0
#: A breaker remembers this many of the records that have failed in a row.
_MOST_RECORDS = 100


def look_up(name: str) -> Breaker | None:
    return next(iter(bulk.select(Breaker, "name = %s", name)), None)


def held_until(breaker: Breaker, token: Token, now: float) -> float | None:
    """When a call at this open breaker should look again, or None if it may go. The caller has locked the breaker."""
    if _close_if_timed_out(breaker, now) or has_given_up(breaker, token, now):
        return None
    token.held_since = token.held_since or now
    gives_up = token.held_since + _seconds(breaker.name, "giveUpAfter")
    if breaker.is_timed:
        return min(breaker.probe_due or now, gives_up)
    if now < (breaker.probe_due or 0):
        return gives_up
    if _is_probing(breaker, now):
        _set(breaker, probe_due=now + _PROBE_CHECK_SECONDS)
        return gives_up
    # A call that has failed before may have a bad record, so it makes the probe only if no other can.
    return gives_up if token.code is not None and _held(breaker.name).filter(code=None).exists() else None


def has_given_up(breaker: Breaker, token: Token, now: float) -> bool:
    """Whether the call has been held for so long that it is made anyway."""
    return token.held_since is not None and now >= token.held_since + _seconds(breaker.name, "giveUpAfter")


def take_probe(breaker: Breaker, token: Token, now: float) -> None:
    """Make this call, which `held_until` has let go, the probe."""
    token.breaker = breaker.name
    _set(breaker, prober=token.instance_id, probe_due=now + _PROBE_CHECK_SECONDS)


def line_up_probe(breaker: Breaker) -> None:
    """Wake the longest-held token when the next probe is due. Those that have not failed go first."""
    if not breaker.is_open or breaker.is_timed:
        return
    line = _held(breaker.name).order_by("since", "pk").select_for_update(no_key=True, skip_locked=True)
    ids = line.values_list("pk", flat=True)
    if first := ids.filter(code=None).first() or ids.first():
        Token.objects.filter(pk=first, due__gt=breaker.probe_due).update(due=breaker.probe_due)


def record_success(name: str, *, went_through_open: bool) -> None:
    """Close the breaker and reset its count after a successful call."""
    with atomic():
        breaker = Breaker.objects.select_for_update(no_key=True).filter(name=name).first()
        # A call that began before the breaker opened says nothing about now.
        if breaker and (went_through_open or not breaker.is_open):
            close(breaker)


def record_failure(name: str, failure: Failure, instance: ProcessInstance, *, is_probe: bool) -> None:
    """Count a fault. The breaker opens when enough records have failed in a row, or at once on RetryAfter."""
    if failure.kind != FailureKind.FAULT:
        return
    with atomic():
        breaker, _ = Breaker.objects.select_for_update(no_key=True).get_or_create(name=name)
        now, is_tripped = clock.now(), breaker.is_open and not breaker.is_timed
        breaker.failures += 1
        breaker.message = failure.message
        record = f"{instance.record_model} {instance.record_key or instance.pk}"
        if is_tripped and is_probe:
            # A record that is known to fail says little, and must not make the others wait longer.
            breaker.probes += record not in breaker.failed_records
            breaker.prober, breaker.probe_due = None, now + (failure.retry_after or _probe_interval(breaker))
        elif failure.retry_after:
            breaker.opened, breaker.is_timed = breaker.opened or now, not is_tripped
            breaker.probe_due = max(now + failure.retry_after, breaker.probe_due or 0)
        if failure.retry_after is None and record not in breaker.failed_records:
            needed = max(conf.breaker_settings(name)["failures"], 2)
            breaker.failed_records = [*breaker.failed_records, record][-max(needed, _MOST_RECORDS) :]
            if not is_tripped and len(breaker.failed_records) >= needed:
                breaker.opened, breaker.is_timed = breaker.opened or now, False
                breaker.probe_due = max(now + _probe_interval(breaker), breaker.probe_due or 0)
                logger.warning("Breaker %s has opened: %s", name, failure.message)
        breaker.save()


def close(breaker: Breaker) -> None:
    """Reset the breaker and release its held tokens. The caller has locked it."""
    if breaker.is_open:
        logger.info("Breaker %s has closed.", breaker.name)
        _release(breaker.name)
    _reset(breaker)


def tend() -> None:
    """Close the breakers whose time is over, and line up a probe for the others, as the next may be cancelled."""
    with atomic():
        for breaker in Breaker.objects.filter(opened__isnull=False).select_for_update(no_key=True, skip_locked=True):
            _close_if_timed_out(breaker, clock.now())
            line_up_probe(breaker)


def _close_if_timed_out(breaker: Breaker, now: float) -> bool:
    """Return whether the breaker is closed. What a RetryAfter held is due already, and needs no release."""
    if breaker.is_timed and now >= (breaker.probe_due or 0):
        _reset(breaker)
    return not breaker.is_open


def _is_probing(breaker: Breaker, now: float) -> bool:
    """Whether a probe is under way. One that hangs is not waited for longer than one that has failed."""
    probe = Token.objects.filter(instance_id=breaker.prober or 0, breaker=breaker.name, state__in=IN_ATTEMPT)
    return probe.filter(since__gt=now - _probe_interval(breaker)).exists()


def _reset(breaker: Breaker) -> None:
    _set(breaker, failures=0, failed_records=[], opened=None, probe_due=None, is_timed=False, prober=None, probes=0)


def _set(breaker: Breaker, **values: object) -> None:
    vars(breaker).update(values)
    breaker.save(update_fields=list(values))


def _seconds(name: str, key: str) -> float:
    return conf.seconds(conf.breaker_settings(name)[key])


def _release(name: str) -> None:
    """Make the held tokens due at random times within `releaseOver`, so that they do not all call at once."""
    now = clock.now()
    _held(name).update(due=Random() * _seconds(name, "releaseOver") + now)
    signals.work_due.send(Token, at=now)


def _held(name: str) -> QuerySet[Token]:
    return Token.objects.filter(state=Token.State.HELD, breaker=name)


def _probe_interval(breaker: Breaker) -> float:
    first, longest = _seconds(breaker.name, "probeAfter"), _seconds(breaker.name, "maxProbeAfter")
    return retries.wait(every=first, failures=breaker.probes + 1, backoff=2, cap=longest)
