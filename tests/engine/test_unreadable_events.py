"""During a deploy, code that cannot compile a definition keeps its events for code that can."""

from contextlib import contextmanager
from datetime import timedelta

import pytest
from django.db.models import F

import flows
from flows.models import Incident, Listener, Message, ProcessDefinition, ProcessInstance
from flows.operations import messages
from flows.registry import registry
from flows.testing import advance, assert_path
from tests.shop.models import Invoice, Payment
from tests.support import fresh, publish

pytestmark = pytest.mark.django_db


@contextmanager
def old_code():
    """The code from before the release that added the status `paid`."""
    field = Invoice._meta.get_field("status")
    choices = field.choices
    field.choices = [choice for choice in choices if choice[0] != "paid"]
    registry.revision += 1
    try:
        yield
    finally:
        field.choices = choices
        registry.revision += 1


def set_status(invoice, *statuses):
    for status in statuses:
        invoice.status = status
        invoice.save()


def run(invoice, *steps, **options):
    publish(*steps, **options)
    instance = flows.start("Flow", invoice)
    advance()
    return instance


WHEN = 'w wait: onTransition: Invoice, when: "status == paid || status == sent"'


@pytest.mark.parametrize("old", ["web process", "worker", "both"])
@pytest.mark.parametrize("wait", [WHEN, 'w wait: if: "status == paid || status == sent"'])
def test_an_event_for_a_new_choice_is_heard_in_the_end(invoice, old, wait):
    instance = run(invoice, wait)
    if old == "worker":
        set_status(invoice, "sent")
    with old_code():
        if old != "worker":
            set_status(invoice, "sent")
        if old != "web process":
            advance(timedelta(minutes=5))
        assert fresh(instance).activity == "waiting"
    advance(timedelta(minutes=1))
    assert (fresh(instance).state, Incident.objects.count(), Message.objects.count()) == ("completed", 0, 0)


@pytest.mark.parametrize(("statuses", "state"), [(("sent", "failed"), "completed"), (("issued", "failed"), "running")])
def test_a_kept_event_is_judged_by_the_row_as_it_was(invoice, statuses, state):
    instance = run(invoice, "rest wait: after: PT1H", WHEN)
    with old_code():
        set_status(invoice, *statuses)
        advance()
    advance(timedelta(hours=2))
    assert (fresh(instance).state, Message.objects.count()) == (state, 0)


def test_an_event_that_no_code_can_read_is_an_incident_after_ten_minutes_and_is_still_kept(invoice):
    instance = run(invoice, WHEN)
    with old_code():
        set_status(invoice, "sent")
        advance(timedelta(minutes=9))
        assert not Incident.objects.exists()
        advance(timedelta(minutes=3))
        assert "`paid` is not a choice" in Incident.objects.open().get().message
    flows.retry(instance)
    advance()
    assert_path(instance, "w")


@pytest.mark.parametrize("is_published_first", [True, False])
def test_an_event_that_comes_between_a_rename_of_its_via_and_the_migration_is_heard(invoice, is_published_first):
    wait = 'paid wait: onCreate: Payment, via: invoice, when: "amount > 0"'
    instance, unpaid = run(invoice, wait), flows.start("Flow", Invoice.objects.create())
    advance()
    # The field used to be called `bill`.
    old = ProcessDefinition.objects.get()
    ProcessDefinition.objects.update(source=old.source.replace("via: invoice", "via: bill"), digest="before the rename")
    Listener.objects.update(via="bill")
    registry.revision += 1
    if is_published_first:
        publish(wait)
    Payment.objects.create(invoice=invoice, amount=1)
    Payment.objects.create(invoice=unpaid.record, amount=0)
    advance(timedelta(minutes=1))
    publish(wait)
    flows.migrate([instance, unpaid])
    advance()
    assert (fresh(instance).state, fresh(unpaid).activity) == ("completed", "waiting")


@pytest.mark.parametrize(("status", "state"), [("void", "cancelled"), ("sent", "completed"), ("issued", "running")])
def test_an_event_for_an_unreadable_abort_on_is_kept(invoice, status, state):
    wait = 'w wait: onTransition: Invoice, when: "status == sent"'
    instance = run(invoice, wait, head="record: Invoice\nabortOn: {status: [void, paid]}")
    with old_code():
        set_status(invoice, status)
        advance(timedelta(minutes=5))
    advance(timedelta(minutes=1))
    assert (fresh(instance).state, Incident.objects.count()) == (state, 0)


@pytest.mark.parametrize("event", ["onTransition", "onDelete"])
def test_a_trigger_that_old_code_cannot_read_is_left_to_new_code(event):
    publish("noop:", head=f'trigger: {{{event}: Invoice, when: "status == paid || status == sent"}}')
    matching, other = Invoice.objects.create(), Invoice.objects.create()
    key = str(matching.pk)
    with old_code():
        set_status(other, "issued")
        set_status(matching, "sent")
        if event == "onDelete":
            Invoice.objects.all().delete()
        else:
            set_status(matching, "failed")
        advance(timedelta(minutes=5))
    advance(timedelta(minutes=1))
    assert list(ProcessInstance.objects.values_list("record_key", "state")) == [(key, "completed")]


def test_a_message_for_a_trigger_that_no_code_can_read_is_an_incident_until_it_starts(invoice):
    publish("noop:", head='record: Invoice\ntrigger: {onMessage: go, when: "status != paid"}')
    with old_code():
        flows.send("go", invoice.pk)
        advance(timedelta(minutes=9))
        assert (messages.untaken().count(), ProcessInstance.objects.count()) == (1, 0)
        advance(timedelta(minutes=11))
        assert "`paid` is not a choice" in Incident.objects.open().get().message
        assert messages.untaken().count() == 1
    advance(timedelta(minutes=1))
    assert (messages.untaken().count(), Incident.objects.open().count()) == (0, 0)
    assert ProcessInstance.objects.for_record(invoice).get().state == "completed"


def test_an_instance_that_starts_late_hears_the_events_that_came_since_its_trigger():
    publish(
        'w wait: onTransition: Invoice, when: "status == sent"',
        head='trigger: {onUpdate: Invoice, when: "status != paid"}',
    )
    with old_code():
        invoice = Invoice.objects.create()
        set_status(invoice, "issued", "sent", "failed")
    # Workers may come to the last of the trigger's events first.
    Message.objects.update(due=-F("id"))
    advance()
    assert_path(invoice, "w")


def test_new_code_keeps_an_event_for_an_instance_that_old_code_has_yet_to_start():
    publish("paid wait: onCreate: Payment, via: invoice", head='trigger: {onCreate: Invoice, when: "status != paid"}')
    with old_code():
        paid, unpaid = Invoice.objects.create(), Invoice.objects.create()
    Payment.objects.create(invoice=paid, amount=1)
    advance()
    assert_path(paid, "paid")
    assert_path(unpaid)
