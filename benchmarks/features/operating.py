"""Bulk actions, lists, pruning, and what flows costs when it has nothing to do."""

from __future__ import annotations

import io
import json
import os
import subprocess
import sys
import time
from datetime import timedelta

from django.conf import settings
from django.core.management import call_command
from django.db import connection
from django.test import override_settings

import flows
from benchmarks.features.bench import Bench, analyze, milliseconds, show
from benchmarks.seed import seed
from flows.db import bulk, clock
from flows.models import Incident, ProcessInstance, Token
from flows.operations import maintenance
from flows.testing import advance
from tests.servers import qcluster
from tests.shop.models import Invoice
from tests.support import publish

#: The shop's gate refuses this for an invoice with no total.
_STALLING = "gate: setField: status, value: approved"
_PAGES = [
    "/admin/flows/processinstance/overview/",
    "/admin/flows/incident/",
    "/admin/flows/incident/?list=retrying",
    "/admin/flows/incident/?list=routed",
    "/admin/flows/incident/?process=Flow&code=0",
    "/admin/flows/processinstance/",
    "/admin/flows/processinstance/?state=completed&process=Flow",
    "/admin/flows/processinstance/?q=123456",
    "/admin/flows/processinstance/{instance}/change/",
    "/admin/flows/processinstance/act/?action=retry&all=1&list=stalled",
    "/admin/flows/processdefinition/",
    "/admin/flows/processdefinition/{definition}/change/",
    "/admin/flows/breaker/",
    "/admin/shop/invoice/",
    "/api/flows/instances/",
    "/api/flows/instances/?state=retrying&process=Flow",
    "/api/flows/instances/?state=cancelled",
    "/api/flows/instances/?step=work&code=0",
    "/api/flows/instances/?record_key=123456",
    "/api/flows/instances/?business_key=123456",
    "/api/flows/instances/?started_before=2020-01-01T00:00",
    "/api/flows/incidents/",
    "/api/flows/incidents/?code=7",
    "/api/flows/incidents/groups/",
    "/api/flows/health/",
    "/api/flows/metrics/",
]


def bulk_retry(bench: Bench) -> None:
    def through_admin() -> None:
        page = "/admin/flows/processinstance/act/?action=retry&all=1&list=stalled"
        counted = {"count": Incident.objects.open().count(), "highest": 2**40, "moment": time.time() + 60}
        bench.submit(page, counted)

    ways = {
        "Python": lambda: flows.retry(Incident.objects.open()),
        "REST": lambda: bench.post("/api/flows/incidents/retry/?all=true"),
        "admin": through_admin,
        "command": lambda: call_command("flows", "retry", "--all", "--yes", stdout=io.StringIO()),
    }
    publish(_STALLING)
    for size in (1000, 100_000):
        bench.start(size - ProcessInstance.objects.count())
        for way, retry in ways.items():
            _stall_all()
            assert Incident.objects.open().count() == size
            show(f"retry {size:,} incidents, {way}", milliseconds(retry))
            assert not Incident.objects.open().exists()


def _stall_all() -> None:
    """By hand, which takes far less time than failing them all."""
    Incident.objects.all().delete()
    Token.objects.update(state="stalled", due=None)
    ProcessInstance.objects.update(state="stalled", activity="stalled")
    common = {"process": "Flow", "step": "gate", "code": 0, "message": "No.", "group": "a", "opened_at": clock.moment()}
    bulk.insert(Incident, [common | token for token in Token.objects.values("instance_id", "visit")])
    analyze()


def pruning(bench: Bench) -> None:
    publish("a: setField: status, value: issued", "b: setField: status, value: sent")
    for size in (1000, 100_000):
        bench.start(size)
        advance()
        analyze()
        with override_settings(FLOWS={"KEEP": timedelta(microseconds=1)}):
            show(f"prune {size:,} instances", milliseconds(maintenance.prune))
        assert not ProcessInstance.objects.exists()


def lists(bench: Bench) -> None:
    """A million instances with 100,000 open incidents; on SQLite, a tenth of each."""
    definition = publish(_STALLING if connection.vendor == "sqlite" else "work: delegate: noop, onError: end")
    if connection.vendor == "sqlite":
        bench.start(100_000)
        Invoice.objects.filter(pk__gt=Invoice.objects.last().pk - 10_000).update(total=0)
        advance()
    else:
        Invoice.objects.bulk_create(Invoice(pk=pk) for pk in range(999_001, 1_000_001))
        seed(definition)
    ids = {"definition": definition.pk, "instance": Incident.objects.open().last().instance_id}
    for page in _PAGES:
        show(f"`{page}`", milliseconds(lambda page=page: bench.get(page.format(**ids)), 3))
    show("`flows status`", milliseconds(lambda: call_command("flows", "status", stdout=io.StringIO()), 3))


def idleness(bench: Bench) -> None:
    if connection.vendor != "postgresql":
        return

    def transactions() -> int:
        with connection.cursor() as cursor:
            cursor.execute("SELECT xact_commit FROM pg_stat_database WHERE datname = current_database()")
            return int(cursor.fetchone()[0])

    def show_rate(what: str) -> None:
        time.sleep(5)
        before = transactions()
        time.sleep(20)
        show(what, (transactions() - before) / 20, "transactions/s")

    publish("rest wait: after: PT80S")
    with qcluster(os.devnull):
        show_rate("idle cluster, django-q2's own polling included")
        bench.start(1)
        show_rate("the same, keeping watch for a timer")


def start_up(bench: Bench) -> None:
    def set_up(without: set[str]) -> float:
        installed = [app for app in settings.INSTALLED_APPS if app not in {"tests.shop", *without}]
        environment = os.environ | {"TEST_SETTINGS": json.dumps({"INSTALLED_APPS": installed})}
        # An installed package has its bytecode.
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        return milliseconds(lambda: subprocess.check_call([sys.executable, "-c", _SET_UP], env=environment), 9)

    show("`django.setup()` without the two apps", set_up({"flows", "errorcodes"}))
    show("`django.setup()` with them", set_up(set()))


_SET_UP = "import django; django.setup()"
