"""Limits under real workers: how much of a rate is used, and what the steps that wait cost others."""

from __future__ import annotations

import bisect
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from django.conf import settings
from django.db import connection
from django.db.models import Max, Min, QuerySet
from django.test import override_settings

import flows
from benchmarks.features.bench import Bench, analyze, show
from flows.models import ProcessInstance, Recount, Token
from tests.shop.models import Invoice
from tests.support import publish, wait_until
from tests.worker.site import Site
from tests.worker.troubles import delegates, trace

RATE, SECONDS = 500, 10
OTHER_FLOWS, ROUNDS, IDLE_SECONDS = 1500, 5, 4


@contextmanager
def _limited(**rule: object) -> Iterator[None]:
    delegates.register()
    limits = settings.FLOWS | {"LIMITS": {"psp": rule}}
    with tempfile.TemporaryDirectory() as folder, override_settings(TRACE=folder, FLOWS=limits):
        yield


def _start(process: str, invoices: Iterator[Invoice]) -> None:
    first = Invoice.objects.bulk_create(invoices, batch_size=2000)[0]
    flows.start_many(process, Invoice.objects.filter(pk__gte=first.pk))


def _wait_while(rows: QuerySet[Any]) -> None:
    wait_until(lambda: time.sleep(0.3) or not rows.exists(), 300)


def limit_rate(bench: Bench) -> None:
    if connection.vendor != "postgresql":
        return
    for what, deed in (("instant calls", ""), ("calls of 200 ms", "dawdle")):
        with _limited(rate=RATE), Site() as site:
            publish("call: delegate: act_outside, limit: psp")
            _start("Flow", (Invoice(reference=deed) for _ in range(RATE * SECONDS)))
            analyze()
            for _ in range(2):
                site.work({"CONCURRENCY": 128})
            _wait_while(Token.objects.all())
            times = sorted(call.at for call in trace.read("calls"))
        # From one call to the call a whole rate later is a second, if the limit is fully used.
        cycles = [later - earlier for earlier, later in zip(times[RATE:], times[2 * RATE :], strict=False)]
        show(f"limit of {RATE} a second, {what}: used", 100 / statistics.mean(cycles), "%")
        most = max(bisect.bisect_left(times, at + 1) - index for index, at in enumerate(times))
        show(f"limit of {RATE} a second, {what}: most in any second", most, "calls")


def limit_backlog(bench: Bench) -> None:
    _beside("100,000 steps wait for a limit", "psp", (Invoice() for _ in range(100_000)))


def limit_keys(bench: Bench) -> None:
    invoices = (Invoice(number=str(n // 2)) for n in range(20_000))
    _beside("10,000 keys wait for a limit", "{name: psp, key: number}", invoices)


def _beside(what: str, limit: str, invoices: Iterator[Invoice]) -> None:
    """Compares with a copy of the database in which nothing waits. They take turns, so a slow spell falls on both."""
    if connection.vendor != "postgresql":
        return
    with _limited(rate=1, per="PT1H"), ExitStack() as stack:
        publish(f"call: delegate: noop, limit: {limit}")
        publish("call: delegate: noop", name="Other")
        own = connection.settings_dict["NAME"]
        databases = {"nothing waits": f"{own}_empty", what: own}
        _sql(f"CREATE DATABASE {own}_empty TEMPLATE {own}")
        stack.callback(_sql, f"DROP DATABASE {own}_empty WITH (FORCE)")
        _start("Flow", invoices)
        with Site() as site:
            site.work(), site.work()
            _wait_while(Token.objects.exclude(state="limited"))
            _wait_while(Recount.objects.filter(due__lte=time.time()))
        site = stack.enter_context(Site())
        for name in databases.values():
            with _using(name):
                # As autovacuum would have.
                _sql("VACUUM ANALYZE")
                site.work()
        time.sleep(3)
        with _using("postgres"):
            before = {name: _transactions(name) for name in databases.values()}
            time.sleep(IDLE_SECONDS)
            for label, name in databases.items():
                idle = (_transactions(name) - before[name]) / IDLE_SECONDS
                show(f"{label}: an idle `flows work`", idle, "transactions/s")
        rounds = [{label: _throughput(name) for label, name in databases.items()} for _ in range(ROUNDS)]
        for label in databases:
            show(f"{label}: other flows", statistics.median(figures[label] for figures in rounds), "flows/s")


@contextmanager
def _using(database: str) -> Iterator[None]:
    own = connection.settings_dict["NAME"]
    connection.close()
    connection.settings_dict["NAME"] = database
    try:
        yield
    finally:
        connection.close()
        connection.settings_dict["NAME"] = own


def _throughput(database: str) -> float:
    with _using(database):
        _start("Other", (Invoice() for _ in range(OTHER_FLOWS)))
        others = ProcessInstance.objects.filter(pk__gt=ProcessInstance.objects.latest("pk").pk - OTHER_FLOWS)
        _wait_while(others.filter(ended_at=None))
        span = others.aggregate(first=Min("ended_at"), last=Max("ended_at"))
    return OTHER_FLOWS / (span["last"] - span["first"]).total_seconds()


def _transactions(database: str) -> int:
    with connection.cursor() as cursor:
        cursor.execute("SELECT xact_commit FROM pg_stat_database WHERE datname = %s", [database])
        return int(cursor.fetchone()[0])


def _sql(statement: str) -> None:
    with connection.cursor() as cursor:
        cursor.execute(statement)
