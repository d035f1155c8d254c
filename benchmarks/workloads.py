"""Runs one trial in this process and prints its figures as JSON; given an index, it is one of the trial's workers."""

from __future__ import annotations

import json
import logging
import math
import os
import random
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import psutil
from django.core.management import call_command
from django.db import connection

from benchmarks import trial

Figures = dict[str, float]
Start = Callable[[int], object]

_PATIENCE = 600
_CROWD = 1_000_000


def backlog(engine: Any, start: Start, size: int) -> Figures:
    """Start each flow in its own commit with no worker running, then time from the first step to the last."""
    began = time.monotonic()
    for invoice in range(1, size + 1):
        start(invoice)
    starts = size / (time.monotonic() - began)
    held: Figures = {}
    with _workers() as processes:
        if trial.current().workload in trial.CALL_SECONDS:
            # With the calls in flight: halfway through a stream of them, or when the last of one wave has begun.
            _wait(lambda: trial.stamp_count("sent") >= size / 2 or trial.stamp_count("registered") >= size)
            held = _footprint(processes)
        _finish(engine, size)
    seconds = max(s.at for s in trial.stamps("sent")) - min(s.at for s in trial.stamps("issued"))
    return {"starts/s": starts, "flows/s": size / seconds} | ({"seconds": seconds} | held if held else {})


def _footprint(pids: list[int]) -> Figures:
    """The workers' memory, with what they share counted once, and their connections."""
    family = [each for pid in pids for each in (psutil.Process(pid), *psutil.Process(pid).children(recursive=True))]
    others = "pg_stat_activity WHERE datname = current_database() AND backend_type = 'client backend'"
    return {
        "MB": sum(each.memory_full_info().pss for each in family) / 1e6,
        "connections": trial.count_where(others) - 1,
    }


def trickle(engine: Any, start: Start, size: int) -> Figures:
    """Start flows against idle workers, at random moments. The first few warm the workers up, and are not counted."""
    pauses, started, warm_up = random.Random(0), {}, 6
    with _workers():
        for invoice in range(1, size + 1):
            time.sleep(pauses.uniform(0, 0.1) if invoice != warm_up else 3)
            start(invoice)
            started[invoice] = time.monotonic()
            if invoice < warm_up or not trial.current().fails_once:
                _wait(lambda done=invoice: trial.stamp_count("sent") >= done)
            if not trial.current().fails_once:
                # Long enough for a worker that lingers after its work to have gone.
                time.sleep(0.4)
        _finish(engine, size)
    if trial.current().fails_once:
        started = {stamp.invoice: stamp.at + trial.RETRY_SECONDS for stamp in trial.stamps("failed")}
    delays = sorted(s.at - started[s.invoice] for s in trial.stamps("registered") if s.invoice >= warm_up)
    ranks = {"least": 1, "p50": math.ceil(len(delays) * 0.5), "p99": math.ceil(len(delays) * 0.99)}
    return {f"{name} ms": delays[rank - 1] * 1000 for name, rank in ranks.items()}


def crowded(engine: Any, start: Start, size: int) -> Figures:
    with connection.cursor() as cursor:
        cursor.execute(_CROWDING, {"crowd": _CROWD})
        cursor.execute("VACUUM ANALYZE")
        cursor.execute("CHECKPOINT")
    return backlog(engine, start, size)


def start_many(engine: Any, start: Start, size: int) -> Figures:
    before, began = _megabytes(os.getpid()), time.monotonic()
    engine.start_all()
    rate = size / (time.monotonic() - began)
    assert engine.unfinished() == size
    return {"starts/s": rate, "MB gained": _megabytes(os.getpid()) - before}


def memory(engine: Any, start: Start, size: int) -> Figures:
    engine.start_all()
    with _workers():
        _wait(lambda: trial.stamp_count("sent") >= 1000)
        worker = trial.stamps("registered")[0].process
        early = _megabytes(worker)
        _finish(engine, size)
        return {"MB after 1,000": early, "MB at the end": _megabytes(worker)}


WORKLOADS = {
    "invoice": backlog,
    "receiver": backlog,
    "delegates": backlog,
    "flaky": backlog,
    **dict.fromkeys(trial.CALL_SECONDS, backlog),
    "lateness": trickle,
    "latency": trickle,
    "crowded": crowded,
    "start_many": start_many,
    "memory": memory,
}

_CROWDING = """
WITH made AS (
    INSERT INTO flows_processinstance (definition_id, process, state, activity, record_model, record_key, business_key,
        vars, memory, skipped_seconds, started_at, ended_at)
    SELECT 1, 'Invoice', (ARRAY['completed', 'running'])[n %% 2 + 1], (ARRAY['completed', 'waiting'])[n %% 2 + 1],
        'ledger.invoice', -n, -n, '{}', '{}', 0, now(), (ARRAY[now(), NULL])[n %% 2 + 1]
    FROM generate_series(1, 2 * %(crowd)s) AS n RETURNING id, state
), waiting AS (
    INSERT INTO flows_token (instance_id, step, state, due, since, visit, fork, claim, attempts, spent, moves, message,
        topic, breaker, data)
    SELECT id, 'parked', 'waiting', extract(epoch FROM now()) + 86400 + id, 0, md5(id::text), '', '', 0, 0, 1, '', '',
        '', '{}'
    FROM made WHERE state = 'running'
)
INSERT INTO flows_historyentry (instance_id, at, kind, step, outlet, target, message, actor)
SELECT id, now(), 'passed', step, 'next', '', '', '' FROM made, unnest(ARRAY['issue', 'register', 'markSent']) AS step
WHERE state = 'completed'
"""


@contextmanager
def _workers() -> Iterator[list[int]]:
    with connection.cursor() as cursor:
        # What autovacuum would have done for the tables that have been filled.
        cursor.execute("SELECT relid::regclass::text FROM pg_stat_user_tables WHERE pg_relation_size(relid) > 16384")
        cursor.execute(f"ANALYZE {', '.join(name for (name,) in cursor.fetchall()) or 'ledger_invoice'}")
    processes = [
        subprocess.Popen([sys.executable, "-m", __spec__.name, str(index)], stdout=sys.stderr, start_new_session=True)
        for index in range(trial.current().options["processes"])
    ]
    try:
        yield [process.pid for process in processes]
    finally:
        for process in processes:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _wait(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + _PATIENCE
    while not condition():
        assert time.monotonic() < deadline, f"Only {trial.stamp_count('sent')} flows ended in {_PATIENCE} s."
        time.sleep(0.05)


def _finish(engine: Any, size: int) -> None:
    """Wait for the end, and verify every row and the number of times that each step ran."""
    _wait(lambda: trial.stamp_count("sent") >= size)
    _wait(lambda: engine.unfinished() == 0)
    right = trial.count_where("ledger_invoice WHERE status = 'sent' AND reference = 'R' || id")
    runs = [trial.stamp_count(event) for event in ("issued", "registered", "sent")]
    assert [right, *runs] == [size] * 4, f"Of {size} flows, {right} ended right, and the steps ran {runs} times."
    assert trial.stamp_count("heard") == 2 * size * trial.current().has_receiver
    assert trial.stamp_count("failed") == size * trial.current().fails_once


def _megabytes(process: int) -> float:
    return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(process)])) / 1024


def main() -> None:
    logging.disable(logging.WARNING if trial.current().engine == "flows" else logging.CRITICAL)
    this = trial.current()
    engine = import_module(f"benchmarks.engines.{this.engine}")
    trial.configure(engine.django_settings())
    if sys.argv[1:]:
        engine.work(int(sys.argv[1]))
        return
    call_command("migrate", run_syncdb=True, verbosity=0, skip_checks=True)
    with connection.cursor() as cursor:
        cursor.execute(
            "INSERT INTO ledger_invoice SELECT n, 'draft', '', '' FROM generate_series(1, %s) n", [this.size]
        )
    print(json.dumps(WORKLOADS[this.workload](engine, engine.starter(), this.size)), flush=True)


if __name__ == "__main__":
    main()
