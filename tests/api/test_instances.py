from datetime import datetime, timedelta

import pytest
from django.utils import timezone

import flows
from errorcodes import Code
from flows.models import ProcessInstance
from flows.models.graphs import digest_of
from flows.testing import advance
from tests.api.calls import client_for, person, pks
from tests.shop.models import Account, Invoice, Tenant
from tests.support import publish

WITH_SECRET = "record: Invoice\nvars: [{name: region}, {name: password, clearAfter: work}]"


def test_starting_and_reading(api, invoice):
    publish("work: delegate: noop", head=WITH_SECRET)
    asked = {"process": "Flow", "record": invoice.pk, "vars": {"region": "eu", "password": "hunter2"}}
    started = api.send("instances/", asked, 201)

    assert api.read(f"instances/{started['id']}/") == started | {"vars": {"region": "eu", "password": "********"}}
    assert "vars" not in started
    assert started["record"] == {"model": "shop.invoice", "key": str(invoice.pk), "name": "Invoice A-1"}
    assert [(step["step"], step["state"]) for step in started["steps"]] == [("work", "ready")]

    advance()
    ended = api.read(f"instances/{started['id']}/")
    assert (ended["state"], ended["steps"]) == ("completed", [])
    history = api.read(f"instances/{started['id']}/history/")["results"]
    assert [(entry["kind"], entry["actor"]) for entry in history] == [("started", "operator"), ("succeeded", "")]


def test_a_secret_is_in_no_answer(api, invoice, delegate):
    def leak(step):
        raise flows.PermanentError(f"Refused {step.vars['password']}")

    delegate("leak", leak)
    publish("work: delegate: leak", head=WITH_SECRET)
    instance = flows.start("Flow", invoice, {"password": "hunter2"})
    advance()
    addresses = ["instances/", f"instances/{instance.pk}/", f"instances/{instance.pk}/history/", "incidents/"]
    for address in [*addresses, "incidents/groups/", f"incidents/{instance.incidents.get().pk}/"]:
        answer = str(api.read(address))
        assert "Refused ********" in answer and "hunter2" not in answer


def test_an_idempotency_key_starts_once(api, invoice):
    publish("work: delegate: noop")
    asked, key = {"process": "Flow", "record": invoice.pk}, {"headers": {"Idempotency-Key": "k-1"}}
    first, second = (api.send("instances/", asked, 201, **key) for _ in range(2))
    assert first["id"] == second["id"] == ProcessInstance.objects.get().pk

    other = asked | {"record": Invoice.objects.create().pk}
    assert api.send("instances/", other, 409, **key)["code"] == Code.WRONG_STATE


@pytest.mark.parametrize(
    ("asked", "status", "code"),
    [
        ({"process": "Other"}, 404, Code.NOT_FOUND),
        ({"record": None}, 400, Code.INVALID_INPUT),
        ({"record": 10**30}, 404, Code.NOT_FOUND),
        ({"record": "seven"}, 404, Code.NOT_FOUND),
        ({"vars": {"colour": 1}}, 400, Code.INVALID_INPUT),
        ({"vars": {"region": "x" * 300_000}}, 400, Code.INVALID_INPUT),
        ({"vars": []}, 400, None),
        ({"variables": {}}, 400, None),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_start_starts_nothing(api, invoice, asked, status, code):
    publish("work: delegate: noop", head=WITH_SECRET)
    assert api.send("instances/", {"process": "Flow", "record": invoice.pk} | asked, status)["code"] == code
    assert not ProcessInstance.objects.exists()


def test_records_with_other_keys(api):
    publish("work: delegate: noop", name="Host", head="record: Tenant")
    publish("work: delegate: noop", name="Open", head="record: Account")
    tenant, account = Tenant.objects.create(name="T"), Account.objects.create(code=" a/b ", name="A")
    hosted = api.send("instances/", {"process": "Host", "record": tenant.pk.hex.upper()}, 201)
    opened = api.send("instances/", {"process": "Open", "record": account.pk}, 201)

    assert (hosted["record"]["name"], opened["record"]["name"]) == ("T", "A")
    assert api.ids("instances/", record_model="shop.Tenant", record_key=tenant.pk.hex) == {hosted["id"]}
    assert api.ids("instances/", record_key=account.pk) == {opened["id"]}
    api.read("instances/", 400, record_model="shop.tenant", record_key="7")


def test_a_retrying_instance_shows_its_next_attempt(api, stall):
    (instance,) = stall(policy="retry: {count: 3, every: PT1H}")
    shown = api.read(f"instances/{instance.pk}/")
    (step,) = shown["steps"]

    assert (shown["state"], shown["activity"], step["attempts"], step["code"]) == ("running", "retrying", 1, 0)
    assert "No answer" in step["message"]
    wait = datetime.fromisoformat(step["next_attempt_at"]) - datetime.fromisoformat(step["since"])
    assert round(wait / timedelta(minutes=1)) == 60
    assert step["timer_at"] is None


def test_filters(api, stall, invoice):
    (stalled,) = stall(name="Stalls")
    advance(timedelta(hours=2))
    (retrying,) = stall(name="Retries", policy="retry: {count: 3, every: PT1H}")
    publish("rest wait: after: P1D", name="Waits")
    publish("work: delegate: noop", name="Waits2")
    waiting = flows.start("Waits", invoice, business_key="order 7")
    publish("work: delegate: noop", name="Waits")
    done = flows.start("Waits", invoice)
    advance()
    hour_ago = (timezone.now() - timedelta(hours=1)).isoformat()

    for query, expected in [
        ({"state": "stalled"}, [stalled]),
        ({"state": "retrying"}, [retrying]),
        ({"state": "waiting"}, [waiting]),
        ({"state": "running"}, [retrying, waiting]),
        ({"state": "live"}, [stalled, retrying, waiting]),
        ({"state": "completed"}, [done]),
        ({"process": "Waits"}, [waiting, done]),
        ({"process": "Waits", "version": 2}, [done]),
        ({"step": "send"}, [stalled, retrying]),
        ({"code": 0}, [stalled, retrying]),
        ({"code": 1}, []),
        ({"record_model": "shop.invoice", "record_key": invoice.pk}, [waiting, done]),
        ({"business_key": "order 7"}, [waiting]),
        ({"started_before": hour_ago}, [stalled]),
        ({"started_after": hour_ago}, [retrying, waiting, done]),
        ({"ended_after": hour_ago}, [done]),
        ({"id": [stalled.pk, done.pk]}, [stalled, done]),
    ]:
        assert api.ids("instances/", **query) == pks(*expected), query


def test_a_record_is_named_only_to_those_who_may_view_it(invoice):
    publish("work: delegate: noop")
    instance = flows.start("Flow", invoice, business_key="A-1")
    outsider = client_for(person("outsider", "view_processinstance"))
    insider = client_for(person("insider", "view_processinstance", "view_invoice"))

    assert "A-1" not in str([outsider.read("instances/"), outsider.read(f"instances/{instance.pk}/")])
    assert outsider.ids("instances/", business_key="A-1") == set()
    (shown,) = insider.read("instances/", business_key="A-1")["results"]
    assert (shown["record"]["name"], shown["business_key"]) == ("Invoice A-1", "A-1")


def test_a_record_whose_name_fails_is_still_listed(api, stall, monkeypatch):
    stall()
    monkeypatch.setattr(Invoice, "__str__", lambda invoice: invoice.customer.name)
    assert [row["record"]["name"] for row in api.read("incidents/")["results"]] == [None]


def test_a_text_key_is_for_those_who_may_view_the_record(db):
    publish("hold wait: after: P1D", head="record: Account")
    address = f"instances/{flows.start('Flow', Account.objects.create(code='a-1')).pk}/"
    clerk, viewer = person("clerk", "view_processinstance"), person("viewer", "view_processinstance", "view_account")
    assert client_for(clerk).read(address)["record"] == {"model": "shop.account", "key": None, "name": None}
    assert client_for(viewer).read(address)["record"]["key"] == "a-1"
    assert client_for(clerk).ids("instances/", record_key="a-1") == set()
    assert len(client_for(viewer).ids("instances/", record_key="a-1")) == 1


def test_starting_a_process_whose_model_is_gone_is_a_409(api, invoice):
    definition = publish("hold wait: after: P1D")
    definition.source = definition.source.replace("Invoice", "Gone")
    definition.digest = digest_of(definition.source)
    definition.save()
    assert api.send("instances/", {"process": "Flow", "record": invoice.pk}, 409)["code"] == Code.MISSING_CODE
