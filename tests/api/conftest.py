from datetime import timedelta

import pytest

import flows
from flows.testing import advance
from tests.api.calls import client_for, person
from tests.shop.models import Invoice
from tests.support import publish


@pytest.fixture
def api(db):
    """A client that may do everything."""
    return client_for(person("operator", is_superuser=True))


@pytest.fixture
def outage(db, delegate):
    """A dependency that fails while `down` is set, in words that name the record."""

    class Outage:
        down = True

    def call(step):
        if Outage.down:
            raise ConnectionError(f"No answer for invoice {step.record.pk}")

    Outage.calls = delegate("call", call)
    return Outage


@pytest.fixture
def stall(outage):
    """Publishes a process whose first step fails, and returns that many instances that have met the failure."""

    def make(count=1, name="Flow", policy="retry: {count: 1, every: PT1S}", wait=True):
        publish(f"send: delegate: call, {policy}", "mark: setField: status, value: sent", name=name)
        invoices = [Invoice.objects.create(number=f"{name}-{n}") for n in range(count)]
        instances = [flows.start(name, invoice) for invoice in invoices]
        advance(timedelta(seconds=2 if wait else 0))
        return instances

    return make
