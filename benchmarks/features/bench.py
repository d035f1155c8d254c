"""What the feature timings share: an empty site, a signed-in client, and the table."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from typing import Any

from django.contrib.auth.models import Group, User
from django.core.management import call_command
from django.db import connection
from django.test import Client

import flows
from tests.shop.models import Invoice


class Bench:
    def __init__(self) -> None:
        call_command("flush", interactive=False, verbosity=0)
        self.user = User.objects.create_superuser("operator")
        self.user.groups.add(Group.objects.create(name="Finance"))
        self.client = Client()
        self.client.force_login(self.user)

    def get(self, path: str) -> Any:
        response = self.client.get(path)
        assert response.status_code == 200, (path, response.status_code)
        return response

    def post(self, path: str, body: Any = None) -> Any:
        response = self.client.post(path, body or {}, content_type="application/json")
        assert response.status_code < 300, (path, response.content)
        return response

    def submit(self, path: str, form: dict[str, Any]) -> None:
        assert self.client.post(path, form).status_code == 302, path

    def start(self, amount: int) -> None:
        first = Invoice.objects.bulk_create((Invoice(total=1) for _ in range(amount)), batch_size=2000)[0]
        flows.start_many("Flow", Invoice.objects.filter(pk__gte=first.pk))
        analyze()


def analyze() -> None:
    """As autovacuum would have."""
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            cursor.execute("ANALYZE")


def milliseconds(action: Callable[[], object], times: int = 1) -> float:
    """The median. Of several runs, the first only warms up."""
    taken = []
    for _ in range(times + (times > 1)):
        began = time.perf_counter()
        action()
        taken.append((time.perf_counter() - began) * 1000)
    return statistics.median(taken[-times:])


def show(what: str, figure: float, unit: str = "ms") -> None:
    print(f"| {what} | {figure:,.{1 if figure < 100 else 0}f} {unit} |", flush=True)
