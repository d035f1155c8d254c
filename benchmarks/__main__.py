"""Runs the benchmarks on the PostgreSQL at DATABASE_URL, or on one of its own, and prints tables in Markdown."""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from urllib.parse import urlsplit

import psycopg

from benchmarks.trial import Trial
from tests.servers import Postgres

PEERS = ("absurd", "dbos", "procrastinate", "q2")
#: Each workload's number of flows. A peer's `receiver` and `delegates` are its `invoice`.
RACES = {
    "remote": 4000,
    "invoice": 2000,
    "receiver": 2000,
    "delegates": 2000,
    "flaky": 2000,
    "lateness": 105,
    "latency": 30,
}
OURS_ALONE = {
    "remote_defaults": 4000,
    "long_calls": 2000,
    "long_async_calls": 2000,
    "crowded": 2000,
    "start_many": 100_000,
    "memory": 100_000,
}
#: These take long and vary little.
RUN_ONCE = ("lateness", "latency", "memory")


@contextmanager
def scratch_database(server: str) -> Iterator[str]:
    name = f"bench_{uuid.uuid4().hex}"
    with psycopg.connect(server, autocommit=True) as administrator:
        administrator.execute(f"CREATE DATABASE {name}")
        try:
            yield urlsplit(server)._replace(path=name).geturl()
        finally:
            administrator.execute(f"DROP DATABASE {name} WITH (FORCE)")


def measure(server: str, engine: str, workload: str) -> dict[str, float]:
    if workload in ("delegates", "receiver") and engine in PEERS:
        workload = "invoice"
    options = import_module(f"benchmarks.engines.{engine}").options(workload)
    with scratch_database(server) as url, tempfile.TemporaryDirectory() as folder:
        trial = Trial(engine, workload, (RACES | OURS_ALONE)[workload], url, folder, options)
        printed = subprocess.check_output([sys.executable, "-m", "benchmarks.workloads"], env=trial.environment())
    figures: dict[str, float] = json.loads(printed.splitlines()[-1])
    return figures


def race(server: str, workload: str, engines: list[str], repeats: int) -> None:
    entrants = {engine: (engine, workload) for engine in engines}
    if workload == "crowded":
        entrants["flows, with empty tables"] = "flows", "invoice"
    # Round by round, so that a slow spell of the machine falls on every entrant.
    rounds = [{label: measure(server, *entrant) for label, entrant in entrants.items()} for _ in range(repeats)]
    names = list(rounds[0][engines[0]])
    print(f"\n| {workload} | {' | '.join(names)} |\n|{' --- |' * (len(names) + 1)}")
    for label in entrants:
        medians = [statistics.median(figures[label][name] for figures in rounds) for name in names]
        print(f"| {label} | {' | '.join(f'{median:,.1f}' for median in medians)} |", flush=True)


def features(server: str) -> None:
    with scratch_database(server) as url, tempfile.TemporaryDirectory() as folder:
        for database in (url, f"sqlite:///{folder}/features.sqlite3"):
            environment = os.environ | {"DATABASE_URL": database}
            subprocess.run([sys.executable, "-m", "benchmarks.features"], env=environment, check=True)


def main() -> None:
    everything = [*RACES, *OURS_ALONE, "features"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="workload", help=f"of {', '.join(everything)}; by default all")
    parser.add_argument("--engine", action="append", choices=["flows", *PEERS], help="by default all")
    parser.add_argument("--repeats", type=int, default=3, help="the median of this many runs is printed")
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(everything):
        parser.error(f"no such workload: {', '.join(sorted(unknown))}")
    with ExitStack() as stack:
        server = os.environ.get("DATABASE_URL")
        if not server and not Postgres.programs():
            parser.error("install PostgreSQL, or set DATABASE_URL to a superuser's connection to one")
        server = server or stack.enter_context(Postgres().running()).url
        for workload in arguments.workloads or everything:
            if workload == "features":
                features(server)
                continue
            engines = (arguments.engine or ["flows", *PEERS]) if workload in RACES else ["flows"]
            if workload == "remote" and not arguments.engine:
                # It makes one call at a time in each process.
                engines.remove("q2")
            race(server, workload, engines, 1 if workload in RUN_ONCE else arguments.repeats)


if __name__ == "__main__":
    main()
