"""`oneAtATime`: instances with the same value run one after another."""

from datetime import timedelta

import pytest
from django.core.management import call_command
from django.db import transaction
from django.urls import reverse

import flows
from flows.engine import lines
from flows.engine.attempts.attempt import attempt
from flows.models import ProcessInstance, Ticket, Token
from flows.operations.health import health
from flows.testing import advance
from tests.shop.models import Customer, Invoice
from tests.support import elsewhere, fresh, one_batch, postgres_only, publish, raises

pytestmark = pytest.mark.django_db

BY_CUSTOMER = "record: Invoice\noneAtATime: customer"
STEPS = "work: delegate: work", "rest wait: after: PT1H"


def start(customer, **options):
    return flows.start("Flow", Invoice.objects.create(customer=customer), **options)


@pytest.fixture
def ann():
    return Customer.objects.create(name="Ann", email="ann@example.com")


@pytest.mark.parametrize("path", ["customer", "customer.email"])
def test_the_same_value_runs_in_the_order_of_its_starts_and_others_run_beside_it(delegate, ann, path):
    calls = delegate("work")
    publish(*STEPS, head=f"record: Invoice\noneAtATime: {path}")
    first, second, urgent = start(ann), start(ann), start(ann, priority=9)
    others = [start(Customer.objects.create(name="Bo", email="bo@example.com")), start(None), start(None)]
    advance(timedelta(minutes=59))
    assert {step.instance for step in calls} == {first, *others}
    assert (health().ok, Token.objects.overdue().count(), fresh(second).activity) == (True, 0, "waiting")
    advance(timedelta(hours=1))
    assert [step.instance for step in calls[4:]] == [second]
    advance(timedelta(minutes=62))
    assert (calls[-1].instance, ProcessInstance.objects.live().count(), Ticket.objects.count()) == (urgent, 0, 0)


@pytest.mark.parametrize("event", ["onCreate", "onDelete"])
def test_a_trigger_joins_the_line(delegate, ann, event):
    calls = delegate("work")
    publish(*STEPS, head=f"trigger: {{{event}: Invoice}}\noneAtATime: customer")
    for _ in range(2):
        invoice = Invoice.objects.create(customer=ann)
        if event == "onDelete":
            invoice.delete()
    advance()
    assert len(calls) == 1
    advance(timedelta(minutes=61))
    assert len(calls) == 2


def test_a_var_is_a_value_and_a_cancel_passes_the_turn_on(delegate):
    calls = delegate("work")
    publish(*STEPS, head="vars: [{name: order}]\noneAtATime: order.id")
    first, second, third, other = (flows.start("Flow", vars={"order": {"id": key}}) for key in (7, "7", 7, 8))
    advance()
    flows.cancel(second)
    advance()
    assert {step.instance for step in calls} == {first, other}
    flows.cancel(first)
    advance()
    assert calls[-1].instance == third


def test_an_instance_that_runs_again_waits_for_the_turn_under_way(delegate, ann):
    calls = delegate("work", lambda step: 1 / (len(calls) > 1))
    publish("work: delegate: work, onError: end", STEPS[1], head=BY_CUSTOMER)
    first, second, third = start(ann), start(ann), start(ann)
    advance()
    flows.rerun(first)
    advance(timedelta(minutes=1))
    assert len(calls) == 2
    advance(timedelta(hours=3))
    assert [step.instance for step in calls] == [first, second, first, third]


def test_an_instance_that_waits_is_aborted(delegate, ann):
    calls = delegate("work")
    steps = STEPS[0], "rest wait: after: PT1H, next: end", "tidy: setField: note, value: tidied"
    publish(*steps, head=BY_CUSTOMER + "\nabortOn: {status: [void], then: tidy}")
    first, second, third = start(ann), start(ann), start(ann)
    advance()
    record = second.record
    record.status = "void"
    record.save()
    advance(timedelta(minutes=61))
    assert (fresh(record).note, [step.instance for step in calls]) == ("tidied", [first, third])


def test_a_stalled_instance_in_front_is_seen(delegate, ann, admin_client, capsys):
    delegate("work", raises(flows.PermanentError("No.")))
    publish(*STEPS, head=BY_CUSTOMER)
    first, _second, third = start(ann), start(ann), start(ann)
    advance()
    page = admin_client.get(reverse("admin:flows_processinstance_change", args=[third.pk])).text
    assert f"Waiting for {first}, which is stalled. Ahead of it: 2." in page
    assert "One at a time for each customer" in page
    assert "Stalled at the front of a line: 1." in admin_client.get("/admin/flows/").text
    assert "an earlier instance" in admin_client.get("/admin/flows/incident/?list=held").text
    shown = admin_client.get("/api/flows/instances/").json()["results"]
    assert shown[0]["behind"] == {"instance": first.pk, "activity": "stalled", "ahead": 2, "wait_seconds": None}
    assert (shown[1]["behind"]["ahead"], shown[2]["behind"]) == (1, None)
    assert admin_client.get("/api/flows/overview/").json()["results"][0]["behind"] == 2
    assert 'flows_stalled_lines{process="Flow"} 1.0' in admin_client.get("/api/flows/metrics/").text
    call_command("flows", "status")
    assert "Stalled in front" in capsys.readouterr().out


def test_waits_are_estimated(delegate, ann, admin_client):
    delegate("work")
    publish(*STEPS, head=BY_CUSTOMER)
    *_, last = (start(ann) for _ in range(4))
    advance(timedelta(minutes=61))
    assert round(admin_client.get(f"/api/flows/instances/{last.pk}/").json()["behind"]["wait_seconds"] / 3600) == 2
    body = {"process": "Flow", "record": Invoice.objects.create().pk, "priority": 3}
    assert admin_client.post("/api/flows/instances/", body, content_type="application/json").json()["priority"] == 3
    (row,) = admin_client.get("/api/flows/overview/").json()["results"]
    assert (row["queued"], row["queued_seconds"] > 0) == (1, True)


@pytest.mark.parametrize(
    ("head", "said"),
    [
        ("record: Invoice\noneAtATime: custmer", "customer"),
        ("oneAtATime: customer", "var"),
        ("vars: [{name: pin, clearAfter: work}]\noneAtATime: pin", "secret"),
    ],
)
def test_a_path_that_cannot_be_read_is_refused(head, said):
    with pytest.raises(flows.DefinitionError, match=said):
        publish("work: delegate: noop", head=head)


@postgres_only
@pytest.mark.django_db(transaction=True)
def test_a_start_that_commits_late_does_not_run_beside_a_later_one(delegate, ann):
    calls = delegate("work")
    publish("work: delegate: work", head=BY_CUSTOMER)
    with transaction.atomic():
        earlier = start(ann)
        later = elsewhere(lambda: start(ann))
        (claim,) = elsewhere(lambda: one_batch(8)).claims
    assert not one_batch(8).claims
    attempt(claim)
    one_batch(8)
    attempt(*one_batch(8).claims)
    assert [step.instance for step in calls] == [later, earlier]


@pytest.mark.django_db(transaction=True)
def test_the_sweep_passes_on_a_turn_that_a_crash_has_lost(delegate, ann, monkeypatch):
    delegate("work")
    publish(*STEPS, head=BY_CUSTOMER)
    first, second = start(ann), start(ann)
    advance()
    monkeypatch.setattr(lines, "_pass_on", lambda paces: None)
    flows.cancel(first)
    assert not one_batch(8).claims
    lines.tend()
    assert [claim.instance for claim in one_batch(8).claims] == [second]
