"""The chores that are done twice a minute."""

from __future__ import annotations

from flows.engine import lines
from flows.engine.calls import breakers
from flows.engine.limits import granting
from flows.models import Heartbeat
from flows.models.workers import Beat
from flows.operations import maintenance, messages
from flows.worker import process

SECONDS = 30.0
_PRUNING_SECONDS = 10.0


def run() -> None:
    """The task of django-q2's Schedule. A worker sweeps on a thread, so the site's own tasks need not wait."""
    if worker := process.current():
        worker.sweep()
    else:
        sweep()


def sweep() -> None:
    Heartbeat.beat(Beat.SWEEP)
    breakers.tend()
    lines.tend()
    granting.tend()
    maintenance.reassign_abandoned_tasks()
    maintenance.cancel_for_vanished_records()
    maintenance.merge_statistics()
    messages.prune(for_seconds=_PRUNING_SECONDS)
    maintenance.prune(for_seconds=_PRUNING_SECONDS)
