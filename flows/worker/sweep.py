"""Each minute: wake a shift for what is coming due or was missed, and tidy up."""

from __future__ import annotations

import logging
import time
from typing import Any

from django.utils import timezone

from flows.engine import breakers, turns
from flows.models import Heartbeat, Token, clock
from flows.operations import upkeep
from flows.worker import places, wakeups

logger = logging.getLogger("flows")

_TASK = "flows.worker.sweep.run"
_PRUNING_SECONDS = 20.0
_REINSTALL_SECONDS = 30.0

_installed_at = -float("inf")


def run() -> None:
    with turns.turn():
        Heartbeat.beat()
        places.forget_lost()
        breakers.tend()
        earliest = Token.objects.earliest_due()
        if earliest is not None and earliest <= clock.now() + wakeups.HORIZON:
            wakeups.wake()
    upkeep.merge_tally()
    upkeep.prune(for_seconds=_PRUNING_SECONDS)


def install() -> None:
    """Workers do this too, so a Schedule that someone has deleted comes back."""
    from django_q.models import Schedule

    schedules = Schedule.objects.filter(func=_TASK).order_by("pk")
    ids = list(schedules.values_list("pk", flat=True))
    if not ids:
        Schedule.objects.create(
            name="flows: sweep",
            func=_TASK,
            kwargs=repr({"q_options": wakeups.TASK_OPTIONS}),
            schedule_type=Schedule.MINUTES,
            minutes=1,
            next_run=timezone.now(),
        )
    elif len(ids) > 1:
        schedules.filter(pk__in=ids[1:]).delete()


def install_now_and_then() -> None:
    global _installed_at
    if time.monotonic() - _installed_at > _REINSTALL_SECONDS:
        install()
        _installed_at = time.monotonic()


def on_worker_start(**kwargs: Any) -> None:
    try:
        with turns.turn():
            wakeups.queue_shift()
    except Exception:
        # Raised, it would kill the worker, and each one that replaces it.
        logger.warning("A new worker could not queue a shift. The sweep will.", exc_info=True)
