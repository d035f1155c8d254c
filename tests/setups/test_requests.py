"""Flows beside a site that is being used."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from django.contrib.auth.models import Group, User
from django.db import connection
from django_q.models import OrmQ

import flows
from flows.models import ProcessInstance, UserTask
from flows.testing import advance
from tests.setups.programs import cluster, database, web
from tests.setups.workload import PATIENCE, audit, order, publish_billing
from tests.shop.models import Customer, Invoice, LedgerEntry
from tests.support import fresh, publish, wait_until

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.mark.skipif(connection.vendor != "sqlite", reason="is about SQLite's one write lock")
def test_sqlite_with_two_workers_and_slow_delegates_fails_no_request(log):
    # The calls hold the write lock for longer in all than the five seconds that a request waits for it.
    publish_billing(seconds=0.3)
    with cluster(log), web(log) as client:
        keys = order(client, range(10))
        wait_until(LedgerEntry.objects.exists, PATIENCE)

        def use(key):
            statuses = []
            while not finished:
                statuses.append(client.get("/invoices/").status_code)
                statuses.append(client.post(f"/invoices/{key}/", data={"note": len(statuses)}).status_code)
            return statuses

        finished = False
        with ThreadPoolExecutor() as pool:
            visitors = {key: pool.submit(use, key) for key in keys[-2:]}
            try:
                audit(10)
            finally:
                finished = True
    for key, visitor in visitors.items():
        assert set(visitor.result()) == {200}
        assert Invoice.objects.get(pk=key).note == str(len(visitor.result()) - 1)


def test_atomic_requests_start_a_flow_only_if_the_view_succeeds(log):
    publish_billing()
    settings = {"DATABASES": {"default": database(ATOMIC_REQUESTS=True)}}
    with web(log, **settings) as client:
        assert client.post("/invoices/", data={"number": "lost", "crash": "on"}).status_code == 500
        assert (Invoice.objects.count(), ProcessInstance.objects.count(), OrmQ.objects.count()) == (0, 0, 0)
        order(client, range(6))
        assert OrmQ.objects.exists()
        with cluster(log, **settings):
            audit(6)


def test_a_gates_refusal_leaves_an_atomic_request_usable(client, settings, monkeypatch):
    settings.ROOT_URLCONF = "tests.setups.site.urls"
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", True)
    User.objects.create(username="clerk").groups.add(Group.objects.create(name="clerks"))
    publish(
        "check userTask: assignee: clerks",
        "mark: setField: note, value: checked",
        "approve: setField: status, value: approved",
    )
    invoice = Invoice.objects.create(total=0)
    instance = flows.start("Flow", invoice)
    advance()
    address = f"/tasks/{UserTask.objects.get().pk}/"

    refused = client.post(address)
    assert (refused.status_code, b"needs a total" in refused.content) == (409, True)
    assert (Customer.objects.get().name, fresh(invoice).note, UserTask.objects.get().state) == ("refused", "", "open")

    Invoice.objects.update(total=1)
    assert client.post(address).status_code == 200
    assert (fresh(invoice).status, fresh(instance).state) == ("approved", "completed")
