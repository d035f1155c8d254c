"""Twice a minute: wake a shift for what is coming due or was missed, and tidy up."""

from __future__ import annotations

import logging
from typing import Any

from django.db import router
from django.db.models import QuerySet
from django.utils import timezone

from flows.db import claim_queries, clock, write_lock
from flows.engine.calls import breakers
from flows.models import Heartbeat, ProcessDefinition
from flows.models.definitions import graph_of
from flows.operations import maintenance, messages
from flows.worker import places, wakeups

logger = logging.getLogger("flows")

_TASK = "flows.worker.sweep.run"
_PRUNING_SECONDS = 10.0
_COMPILED_AT_START = 50


def run() -> None:
    with write_lock.held():
        # A Schedule's shortest period is a minute, but the scheduler looks every 30 s. Be due at each look, so
        # that when a whole cluster is lost, another is watching by the time its leases end.
        _schedules().update(next_run=timezone.now())
        Heartbeat.beat()
        places.forget_lost()
        breakers.tend()
        earliest = claim_queries.earliest_due()
        if earliest is not None and earliest <= clock.now() + wakeups.HORIZON:
            # Whoever seems to be coming may be dead, or its message lost.
            wakeups.queue_shift()
    maintenance.reassign_abandoned_tasks()
    maintenance.cancel_for_vanished_records()
    maintenance.merge_statistics()
    messages.prune(for_seconds=_PRUNING_SECONDS)
    maintenance.prune(for_seconds=_PRUNING_SECONDS)


def install() -> None:
    """Every shift does this too, so a Schedule that someone has deleted comes back."""
    schedules = _schedules().order_by("pk")
    ids = list(schedules.values_list("pk", flat=True))
    if not ids:
        schedules.create(
            name="flows: sweep",
            func=_TASK,
            kwargs=repr({"q_options": wakeups.TASK_OPTIONS}),
            schedule_type=schedules.model.MINUTES,
            minutes=1,
            next_run=timezone.now(),
        )
    elif len(ids) > 1:
        schedules.filter(pk__in=ids[1:]).delete()


def _schedules() -> QuerySet[Any]:
    from django_q.models import Schedule

    # Never a replica, whose late answer would add a second one.
    return QuerySet(Schedule, using=router.db_for_write(Schedule)).filter(func=_TASK)


def on_worker_start(**kwargs: Any) -> None:
    try:
        # Compiling takes a moment, which is better spent now than when a retry falls due.
        for digest in ProcessDefinition.objects.current().values_list("digest", flat=True)[:_COMPILED_AT_START]:
            graph_of(digest)
        with write_lock.held():
            wakeups.queue_shift()
    except Exception:
        # Raised, it would kill the worker, and each one that replaces it.
        logger.warning("A new worker could not queue a shift. The sweep will.", exc_info=True)
