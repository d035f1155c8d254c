"""Limits under real workers: how much of a rate is used, and what the steps that wait cost others."""

from __future__ import annotations

import bisect
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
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
OTHER_FLOWS = 2000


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
    if connection.vendor != "postgresql":
        return
    with _limited(rate=1, per="PT1H"):
        publish(f"call: delegate: noop, limit: {limit}")
        publish("call: delegate: noop", name="Other")
        _show_costs("nothing waits")
        _start("Flow", invoices)
        with Site() as site:
            site.work(), site.work()
            _wait_while(Token.objects.exclude(state="limited"))
            _wait_while(Recount.objects.filter(due__lte=time.time()))
        _show_costs(what)


def _show_costs(what: str) -> None:
    with connection.cursor() as cursor:
        # As autovacuum would have.
        cursor.execute("VACUUM ANALYZE")
        cursor.execute("SELECT pg_stat_force_next_flush()")
    with Site() as site:
        site.work()
        time.sleep(3)
        before = _transactions()
        time.sleep(4)
        show(f"{what}: an idle `flows work`", (_transactions() - before) / 4, "transactions/s")
        show(f"{what}: other flows", statistics.median(_throughput() for _ in range(5)), "flows/s")


def _throughput() -> float:
    _start("Other", (Invoice() for _ in range(OTHER_FLOWS)))
    last = ProcessInstance.objects.latest("pk").pk
    others = ProcessInstance.objects.filter(pk__gt=last - OTHER_FLOWS)
    _wait_while(others.filter(ended_at=None))
    span = others.aggregate(first=Min("ended_at"), last=Max("ended_at"))
    return OTHER_FLOWS / (span["last"] - span["first"]).total_seconds()


def _transactions() -> int:
    with connection.cursor() as cursor:
        cursor.execute("SELECT xact_commit FROM pg_stat_database WHERE datname = current_database()")
        return int(cursor.fetchone()[0])
