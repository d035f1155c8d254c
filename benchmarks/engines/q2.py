"""Three chained django-q2 tasks. A retry is a Schedule, which a second process looks for ten times a second."""

from __future__ import annotations

import time
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import Any

from django.core.management import call_command
from django.utils import timezone

from benchmarks import trial


def options(workload: str) -> dict[str, Any]:
    return {"processes": 2 if workload in ("flaky", "lateness") else 1}


def django_settings() -> dict[str, Any]:
    tuned = {"poll": 0.01, "bulk": 50, "queue_limit": 100, "save_limit": -1, "recycle": 100_000, "scheduler": False}
    return {
        "INSTALLED_APPS": ["django_q"],
        "Q_CLUSTER": {"orm": "default", "workers": 2, "timeout": 60, "retry": 120} | tuned,
    }


def starter() -> Callable[[int], object]:
    return partial(_queue, f"{__name__}.issue")


def work(index: int) -> None:
    from django_q.scheduler import scheduler

    if index == 0:
        call_command("qcluster")
    while index == 1:
        scheduler()
        time.sleep(0.1)


def unfinished() -> int:
    return trial.count_where("django_q_ormq")


def issue(invoice: int) -> None:
    trial.issue(invoice)
    _queue(f"{__name__}.register", invoice)


def register(invoice: int) -> None:
    from django_q.tasks import schedule

    try:
        trial.register(invoice)
    except trial.PartnerDown:
        schedule(f"{__name__}.register", invoice, next_run=timezone.now() + timedelta(seconds=trial.RETRY_SECONDS))
    else:
        _queue("benchmarks.trial.mark_sent", invoice)


def _queue(task: str, invoice: int) -> None:
    from django_q.tasks import async_task

    async_task(task, invoice)
