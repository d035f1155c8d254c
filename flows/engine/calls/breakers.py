"""A breaker opens when its dependency keeps failing, lets single probes through, and closes when one succeeds."""

from __future__ import annotations

import logging

from django.db.models import QuerySet
from django.db.models.functions import Random

from flows import conf, signals
from flows.db import bulk, clock
from flows.db.primary import atomic
from flows.engine.calls import retries
from flows.engine.calls.retries import Failure, FailureKind
from flows.models import Breaker, Token

logger = logging.getLogger("flows")


def look_up(name: str) -> Breaker | None:
    return next(iter(bulk.select(Breaker, "name = %s", name)), None)


def give_up_at(name: str, held_since: float) -> float:
    """Return when a held call stops waiting for its breaker and is made anyway."""
    return held_since + conf.seconds(conf.breaker_settings(name)["giveUpAfter"])


def grant_probe(breaker: Breaker, now: float) -> bool:
    """Take the probe if one is due, schedule the next, and return whether it was. The caller has locked the breaker."""
    if breaker.probe_due is None or now < breaker.probe_due:
        return False
    breaker.probes += 1
    breaker.probe_due = now + _probe_interval(breaker)
    breaker.save(update_fields=["probes", "probe_due"])
    return True


def line_up_probe(breaker: Breaker) -> None:
    """Wake the longest-held token when the next probe is due. A failed probe goes to the back of the line."""
    line = _held(breaker.name).order_by("since", "pk").select_for_update(no_key=True, skip_locked=True)
    if first := list(line.values_list("pk", flat=True)[:1]):
        Token.objects.filter(pk=first[0], due__gt=breaker.probe_due).update(due=breaker.probe_due)


def record_success(name: str, *, went_through_open: bool) -> None:
    """Close the breaker and reset its count after a successful call."""
    with atomic():
        breaker = Breaker.objects.select_for_update(no_key=True).filter(name=name).first()
        # A call that began before the breaker opened says nothing about now.
        if breaker and (went_through_open or not breaker.is_open):
            close(breaker)


def record_failure(name: str, failure: Failure, instance_id: int) -> None:
    """Count a fault. The breaker opens after enough in a row from several instances, or at once on RetryAfter."""
    if failure.kind != FailureKind.FAULT:
        return
    with atomic():
        breaker, _ = Breaker.objects.select_for_update(no_key=True).get_or_create(name=name)
        now = clock.now()
        same_instance = not breaker.failures or breaker.only_instance == instance_id
        breaker.only_instance = instance_id if same_instance else None
        breaker.failures += 1
        breaker.message = failure.message
        tripped = breaker.failures >= conf.breaker_settings(name)["failures"] and not same_instance
        if failure.delay and failure.retries is None:
            asked = now + min(failure.delay, retries.LONGEST_WAIT)
            breaker.opened, breaker.probe_due = breaker.opened or now, max(asked, breaker.probe_due or 0)
        elif tripped and not breaker.is_open:
            breaker.opened, breaker.probe_due = now, now + _probe_interval(breaker)
            logger.warning("Breaker %s has opened: %s", name, failure.message)
        breaker.save()


def close(breaker: Breaker) -> None:
    """Reset the breaker and release its held tokens. The caller has locked it."""
    if breaker.is_open:
        logger.info("Breaker %s has closed.", breaker.name)
        _release(breaker.name)
    Breaker.objects.filter(pk=breaker.pk).update(failures=0, only_instance=None, opened=None, probe_due=None, probes=0)


def tend() -> None:
    """Line up a probe for each open breaker, in case the token that was next has been cancelled."""
    with atomic():
        for breaker in Breaker.objects.filter(opened__isnull=False).select_for_update(no_key=True, skip_locked=True):
            line_up_probe(breaker)


def _release(name: str) -> None:
    """Make the held tokens due at random times within `releaseOver`, so that they do not all call at once."""
    now = clock.now()
    _held(name).update(due=Random() * conf.seconds(conf.breaker_settings(name)["releaseOver"]) + now)
    signals.work_due.send(Token, at=now)


def _held(name: str) -> QuerySet[Token]:
    return Token.objects.filter(state=Token.State.HELD, breaker=name)


def _probe_interval(breaker: Breaker) -> float:
    settings = conf.breaker_settings(breaker.name)
    first, longest = conf.seconds(settings["probeAfter"]), conf.seconds(settings["maxProbeAfter"])
    return retries.wait(every=first, failures=breaker.probes + 1, backoff=2, cap=longest)
