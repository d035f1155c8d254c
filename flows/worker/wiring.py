"""Connects the engine and django-q2 to each other."""

from __future__ import annotations

from flows import signals
from flows.worker import sweep, wakeups


def connect() -> None:
    from django_q.signals import post_spawn

    signals.work_due.connect(wakeups.on_work_due)
    post_spawn.connect(sweep.on_worker_start)
