"""One task of three checkpointed steps."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import psycopg
from absurd_sdk import Absurd
from absurdctl import BUNDLED_SCHEMA_SQL

from benchmarks import trial


def options(workload: str) -> dict[str, Any]:
    waits = {"threads": 100, "batch": 50, "pool": 4}
    return {"processes": 2} | (waits if workload == "remote" else {"threads": 1, "batch": 32})


def django_settings() -> dict[str, Any]:
    return {}


def starter() -> Callable[[int], object]:
    with psycopg.connect(trial.current().url, autocommit=True) as database:
        database.execute(BUNDLED_SCHEMA_SQL)
    engine = _engine()
    engine.create_queue()
    return partial(engine.spawn, "invoice", retry_strategy={"kind": "fixed", "base_seconds": trial.RETRY_SECONDS})


def work(index: int) -> None:
    tuning = trial.current().options
    _engine().start_worker(concurrency=tuning["threads"], batch_size=tuning["batch"], poll_interval=0.01)


def unfinished() -> int:
    return trial.count_where("absurd.t_bench WHERE state <> 'completed'")


def _engine() -> Absurd:
    def run(invoice: int, context: Any) -> None:
        for step in (trial.issue, trial.register, trial.mark_sent):
            context.step(step.__name__, partial(step, invoice))

    engine = Absurd(trial.current().url, queue_name="bench", default_max_attempts=3)
    engine.register_task("invoice")(run)
    return engine
