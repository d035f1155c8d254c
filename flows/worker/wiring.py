"""Connects the engine and django-q2 to each other."""

from __future__ import annotations

import os

from flows import signals
from flows.worker import forks, sweep, wakeups


def connect() -> None:
    from django_q.signals import post_spawn

    signals.work_due.connect(wakeups.on_work_due)
    post_spawn.connect(sweep.on_worker_start)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=forks.before_fork, after_in_child=forks.forget_pools)
