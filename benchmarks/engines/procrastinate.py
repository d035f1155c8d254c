"""Three chained jobs, each deferring the next in the transaction of its own write."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from django.core.management import call_command
from django.db import transaction
from procrastinate import App, RetryStrategy

from benchmarks import trial


def options(workload: str) -> dict[str, Any]:
    is_light = workload in ("lateness", "latency")
    common = {"processes": 2, "poll": 0.01 if is_light else 0.05, "listen": is_light, "threads": 4}
    # A transaction around a call that waits would hold a connection, so there one job makes all three steps.
    return common | ({"threads": 32, "pool": 10, "first": "whole"} if workload == "remote" else {})


def django_settings() -> dict[str, Any]:
    return {"INSTALLED_APPS": ["procrastinate.contrib.django"]}


def starter() -> Callable[[int], object]:
    first = _declare()
    return lambda invoice: first.defer(invoice=invoice)


def work(index: int) -> None:
    _declare()
    tuning = trial.current().options
    flags = [] if tuning["listen"] else ["--no-listen-notify"]
    flags += [f"--concurrency={tuning['threads']}", f"--fetch-job-polling-interval={tuning['poll']}"]
    call_command("procrastinate", "worker", *flags)


def unfinished() -> int:
    return trial.count_where("procrastinate_jobs WHERE status <> 'succeeded'")


def _declare() -> Any:
    from procrastinate.contrib.django import app
    from procrastinate.contrib.django.django_connector import DjangoConnector

    in_transaction = App(connector=DjangoConnector())

    def chained(step: Callable[[int], None], following: str) -> Callable[[int], None]:
        def job(invoice: int) -> None:
            with transaction.atomic():
                step(invoice)
                in_transaction.configure_task(following).defer(invoice=invoice)

        return job

    retry = RetryStrategy(max_attempts=3, wait=trial.RETRY_SECONDS)
    app.task(name="mark_sent")(trial.mark_sent)
    app.task(name="register", retry=retry)(chained(trial.register, "mark_sent"))
    app.task(name="issue")(chained(trial.issue, "register"))
    app.task(name="whole")(_all_steps)
    return app.tasks[trial.current().options.get("first", "issue")]


def _all_steps(invoice: int) -> None:
    for step in (trial.issue, trial.register, trial.mark_sent):
        step(invoice)
