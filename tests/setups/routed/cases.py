from datetime import timedelta
from io import StringIO

import pytest
from django.contrib.auth.models import Group, User
from django.core.management import call_command
from django.core.management.base import SystemCheckError
from django.db import connections, transaction
from django_q.models import Schedule
from rest_framework.test import APIClient

import flows
from flows.models import Incident, ProcessInstance, UserTask
from flows.testing import advance, failing, path_of
from tests.setups.programs import cluster
from tests.setups.workload import audit, publish_billing
from tests.shop.models import Customer, Invoice, Order, Payment, Recipient, Stage
from tests.support import publish

pytestmark = pytest.mark.django_db(databases="__all__")


def stored(row):
    return type(row).objects.using("work").get(pk=row.pk)


@pytest.fixture
def invoice():
    customer = Customer.objects.create(name="Acme", email="accounts@acme.example", credit_limit=500)
    return Invoice.objects.create(number="A-1", total=100, customer=customer, order=Order.objects.create())


def test_the_checks_pass_unless_the_records_are_apart_from_flows(settings):
    call_command("check")
    settings.DATABASE_ROUTERS = ["tests.setups.routed.routers.RecordsApart"]
    with pytest.raises(SystemCheckError, match=r"shop\.Invoice on the database 'default'"):
        call_command("check")


def test_a_save_that_is_rolled_back_starts_nothing():
    publish_billing()
    with transaction.atomic(using="work"):
        Invoice.objects.create()
        assert ProcessInstance.objects.count() == 1
        transaction.set_rollback(True, using="work")
    assert not ProcessInstance.objects.exists()


def test_every_kind_of_step_reads_the_primary(invoice, mailoutbox):
    shipped = Stage.objects.create(name="Shipped")
    Recipient.objects.create(invoice=invoice, email="copy@acme.example")
    clerk = User.objects.create(username="clerk")
    clerk.groups.add(Group.objects.create(name="clerks"))
    publish(
        "good decision: if: customer.creditLimit > total, then: ship, else: end",
        "ship: setRelationField: order.stage, value: shipped",
        "tell: notify: {to: customer.email, subject: 'For {customer.name}', body: Hello, outcome: delivery}",
        "copy: notify: {forEach: Recipient, to: email, subject: 'Copy of {record.number}', body: Hello}",
        "check userTask: assignee: clerks, form: Check",
        "paid wait: onCreate: Payment, via: invoice, when: invoice.total > 0",
        "approve: setField: status, value: approved",
        forms="{name: Check, forEntity: Invoice, fields: [customer], editable: [customer], actions: [done]}",
    )
    instance = flows.start("Flow", invoice)
    advance()
    assert [message.subject for message in mailoutbox] == ["For Acme", "Copy of A-1"]
    other = Customer.objects.create(name="Other")
    flows.complete_task(UserTask.objects.inbox(clerk).get(), clerk, values={"customer": other.pk})
    Payment.objects.create(invoice_id=invoice.pk)
    advance()
    assert path_of(instance) == ["good", "ship", "tell", "copy", "check", "paid", "approve"]
    invoice.save(update_fields=["status"])
    assert (stored(invoice).status, stored(invoice).customer_id) == ("approved", other.pk)
    assert stored(invoice.order).stage_id == shipped.pk


def test_operators_act_on_the_primary(invoice):
    steps = ["first: delegate: noop, retry: {count: 1, every: PT1S}", "second: delegate: noop, onError: end"]
    publish(*steps)
    assert flows.start_many("Flow", Invoice.objects.all()) == 1
    instance = ProcessInstance.objects.get()
    with failing("first"):
        advance(timedelta(seconds=5))
    call_command("flows", "status", stdout=(output := StringIO()))
    assert "The test made first fail." in output.getvalue()
    publish(*steps, "third: setField: status, value: sent")
    flows.migrate(instance)
    flows.pause("Flow")
    flows.retry(Incident.objects.open())
    advance()
    flows.resume("Flow")
    with failing("second"):
        advance()
    flows.rerun(instance)
    advance()
    assert (stored(instance).state, stored(invoice).status) == ("completed", "sent")


def test_the_api_and_the_commands_read_the_primary(invoice):
    publish("first: delegate: noop")
    call_command("flows", "start", "Flow", str(invoice.pk), stdout=StringIO())
    with failing("first", error=flows.PermanentError("Closed.")):
        advance()
    client = APIClient()
    client.force_authenticate(User.objects.create(username="operator", is_superuser=True))
    for collection, model in {"instances": ProcessInstance, "incidents": Incident}.items():
        assert len(client.get(f"/api/flows/{collection}/").json()["results"]) == 1
        assert client.get(f"/api/flows/{collection}/{model.objects.get().pk}/").status_code == 200
    assert client.post(f"/api/flows/incidents/{Incident.objects.get().pk}/retry/").status_code < 300
    advance()
    assert ProcessInstance.objects.get().state == "completed"


def test_a_delete_cancels_and_triggers(invoice, mailoutbox):
    publish("rest wait: after: P1D")
    publish(
        "tell: notify: {to: customer.email, subject: 'Gone: {number}', body: Hello}",
        name="Farewell",
        head="trigger: {onDelete: Invoice}",
    )
    instance = flows.start("Flow", invoice)
    stored(invoice).delete()
    advance()
    assert (stored(instance).state, [message.subject for message in mailoutbox]) == ("cancelled", ["Gone: A-1"])


@pytest.mark.django_db(databases="__all__", transaction=True)
def test_a_cluster_runs_flows_and_keeps_one_sweep(log, settings):
    publish_billing()
    for number in range(6):
        Invoice.objects.create(number=number, urgent=number == 0)
    databases = {alias: connections[alias].settings_dict for alias in connections}
    with cluster(log, DATABASES=databases, DATABASE_ROUTERS=settings.DATABASE_ROUTERS):
        audit(6)
    call_command("migrate", database="work", verbosity=0)
    assert Schedule.objects.using("default").count() == 1
