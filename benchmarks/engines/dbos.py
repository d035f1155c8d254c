"""One queued workflow of three steps. With no Conductor key and OTLP off, it talks only to the database."""

from __future__ import annotations

import signal
from collections.abc import Callable
from functools import partial
from typing import Any

from dbos import DBOS, DBOSClient

from benchmarks import trial


def options(workload: str) -> dict[str, Any]:
    particular = {
        # A workflow that waits to retry holds its thread.
        "flaky": {"poll": 0.05, "in_flight": 400, "threads": 400, "pool": 10},
        "remote": {"poll": 0.05, "in_flight": 128, "threads": 48, "pool": 5},
        "invoice": {"poll": 0.05, "in_flight": 128, "threads": 4},
    }
    return {"processes": 2} | particular.get(workload, {"poll": 0.01, "in_flight": 64, "threads": 64, "pool": 10})


def django_settings() -> dict[str, Any]:
    return {}


def starter() -> Callable[[int], object]:
    _launch("schema")
    DBOS.destroy()
    client = DBOSClient(system_database_url=_url())
    return partial(client.enqueue, {"queue_name": "bench", "workflow_name": "invoice", "app_version": "1"})


def work(index: int) -> None:
    _launch(f"worker{index}")
    while True:
        signal.pause()


def unfinished() -> int:
    return trial.count_where("dbos.workflow_status WHERE status <> 'SUCCESS'")


def _url() -> str:
    return "postgresql://" + trial.current().url.partition("://")[2]


def _launch(executor: str) -> None:
    tuning = trial.current().options
    DBOS(
        config={
            "name": "bench",
            "application_version": "1",
            "executor_id": executor,
            "system_database_url": _url(),
            "enable_otlp": False,
            "max_executor_threads": tuning["threads"],
            "db_engine_kwargs": {"pool_pre_ping": False},
        }
    )
    retried = DBOS.step(retries_allowed=True, max_attempts=3, interval_seconds=trial.RETRY_SECONDS)
    steps = [DBOS.step()(trial.issue), retried(trial.register), DBOS.step()(trial.mark_sent)]

    @DBOS.workflow(name="invoice")
    def run(invoice: int) -> None:
        for step in steps:
            step(invoice)

    DBOS.launch()
    DBOS.register_queue("bench", worker_concurrency=tuning["in_flight"], polling_interval_sec=tuning["poll"])
