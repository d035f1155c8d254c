from base64 import b64encode
from urllib.parse import parse_qs, urlsplit

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

import flows
from flows.testing import advance
from tests.api.calls import APPROVAL, person
from tests.shop.models import Customer, Invoice
from tests.support import publish


def walk(api, address, key):
    seen, query = [], {"page_size": 2}
    while True:
        page = api.read(address, **query)
        seen += [row[key] for row in page["results"]]
        if not page["next"]:
            return seen
        query = parse_qs(urlsplit(page["next"]).query)


def test_pages_cover_every_row_once(api, stall):
    instances = stall(5)
    for name in "CAEDB":
        publish("work: delegate: noop", name=name)
    assert walk(api, "instances/", "id") == [instance.pk for instance in reversed(instances)]
    assert walk(api, "definitions/", "name") == [*"ABCDE", "Flow"]
    assert walk(api, f"instances/{instances[0].pk}/history/", "id") == [e.pk for e in instances[0].history.all()]


@pytest.mark.parametrize(
    "query",
    [
        {"cursor": "é"},
        {"cursor": b64encode(b"p=seven").decode()},
        {"cursor": b64encode(b"p=" + b"9" * 30).decode()},
        {"page_size": 0},
        {"page_size": 201},
        {"started_after": "yesterday"},
        {"started_after": "0001-01-01T00:00:00"},
        {"process": "a\0b"},
        {"code": 10**30},
        {"ordering": "id"},
    ],
    ids=str,
)
def test_a_bad_query_names_its_key(api, query):
    assert [problem["field"] for problem in api.read("instances/", 400, **query)["details"]] == [*query]


def test_no_list_makes_a_query_for_each_row(api, stall, monkeypatch):
    monkeypatch.setattr(Invoice, "__str__", lambda invoice: f"For {invoice.customer}")
    clerk = person("clerk", group="Finance")
    flows.publish(APPROVAL)

    def grow(names):
        for name in names:
            stall(name=name, policy=f"retry: {{count: 1, every: PT1S}}, breaker: {name}")
            flows.pause(name)
            approval = flows.start("Approval", Invoice.objects.create())
            advance()
            flows.claim_task(approval.tasks.get(), clerk)
        Invoice.objects.update(customer=Customer.objects.create(name="Acme"))

    def queries(address):
        with CaptureQueriesContext(connection) as made:
            rows = api.read(address)["results"]
        return len(rows), len([query for query in made if "clock_timestamp" not in query["sql"]])

    addresses = ["definitions/", "instances/", "incidents/", "incidents/groups/", "pauses/", "breakers/", "overview/"]
    addresses += ["tasks/?everyone=true"]
    grow("A")
    few = {address: queries(address) for address in addresses}
    grow("BCDE")
    for address in addresses:
        rows, made = queries(address)
        assert rows >= few[address][0] + 4 and made == few[address][1] <= 8, address
