"""What a flow's own writes mean to itself, to other flows and to gates."""

from datetime import date, timedelta

import pytest
from django.core.exceptions import ValidationError
from django.utils import timezone

import flows
from flows.models import ProcessInstance, Token
from flows.testing import advance
from tests.shop.models import Invoice, Order, Payment, Stage
from tests.support import fresh, publish

pytestmark = pytest.mark.django_db

THROUGH_ISSUED = ("a: setField: status, value: issued", "b: setField: status, value: sent")


def run(invoice, *steps, name="Flow", **options):
    publish(*steps, name=name, **options)
    instance = flows.start(name, invoice)
    advance()
    return fresh(instance)


def count(process):
    return ProcessInstance.objects.filter(process=process).count()


def test_a_status_that_a_flow_passes_through_starts_wakes_and_aborts(invoice):
    publish("noop:", name="Started", head='trigger: {onTransition: Invoice, when: "status == issued"}')
    woken = run(invoice, 'w wait: onTransition: Invoice, when: "status == issued"', name="Woken")
    aborted = run(invoice, "w wait: after: P1D", name="Aborted", head="record: Invoice\nabortOn: {status: [issued]}")
    run(invoice, *THROUGH_ISSUED)
    assert (count("Started"), fresh(woken).state, fresh(aborted).state) == (1, "completed", "cancelled")


def test_two_events_in_one_commit_start_a_repeating_process_once(invoice):
    publish("w wait: after: P1D", name="Again", head="trigger: {onTransition: Invoice, repeat: true}")
    run(invoice, *THROUGH_ISSUED)
    assert count("Again") == 1


def test_a_repeating_process_does_not_start_itself(invoice):
    publish(THROUGH_ISSUED[0], "noop:", THROUGH_ISSUED[1], head="trigger: {onTransition: Invoice, repeat: true}")
    invoice.status = "paid"
    invoice.save()
    advance()
    assert count("Flow") == 1


@pytest.mark.parametrize(
    ("write", "event"), [(THROUGH_ISSUED[0], "onTransition"), ("save:", "onUpdate"), ("update:", "onTransition")]
)
def test_a_flows_own_write_is_not_the_change_that_it_then_waits_for(invoice, delegate, write, event):
    delegate("save", lambda step: step.record.save())
    delegate("update", lambda step: step.update(status="issued"))
    instance = run(invoice, write, f"w wait: {event}: Invoice")
    assert instance.activity == "waiting"
    invoice.status = "paid"
    invoice.save()
    advance()
    assert fresh(instance).state == "completed"


def test_a_wait_sees_a_row_as_it_was_at_the_event(invoice, delegate):
    def pay(step):
        payment = Payment.objects.create(invoice=step.record)
        payment.status = "settled"
        payment.save()

    delegate("pay", pay)
    assert run(invoice, "pay:", "w wait: onCreate: Payment, via: invoice, when: \"status == 'pending'\"").ended_at


@pytest.mark.parametrize("write", ["a: delegate: date", 'a: setField: sentAt, value: "{now}"'])
def test_a_timer_follows_a_date_that_the_flow_writes(invoice, delegate, write):
    delegate("date", lambda step: step.update(sent_at=timezone.now()))
    assert run(invoice, "both parallel: branches: [w, a], next: end", "w wait: until: sentAt", write).ended_at


def test_a_date_long_past_is_due_and_not_overdue(invoice):
    instance = run(invoice, "w wait: until: dueDate")
    invoice.due_date = date(2020, 1, 1)
    invoice.save()
    assert not Token.objects.overdue().exists()
    advance(timedelta(seconds=1))
    assert fresh(instance).state == "completed"


def test_a_gates_query_sees_the_setters_before_it(invoice):
    @flows.gate(Order, status="closed")
    def all_paid(order):
        if order.invoice_set.exclude(status="paid").exists():
            raise ValidationError("An invoice is unpaid.")

    Stage.objects.create(name="closed")
    Invoice.objects.update(order=Order.objects.create())
    run(invoice, "a: setField: status, value: paid", "b: setRelationField: order.stage, value: closed")
    assert Order.objects.get().stage.name == "closed"


def test_a_call_is_not_made_once_its_sibling_has_aborted_the_flow(invoice, delegate):
    calls = delegate("work")
    steps = ("both parallel: branches: [work, void], next: end", "work:", "void: setField: status, value: void")
    instance = run(invoice, *steps, head="record: Invoice\nabortOn: {status: [void]}")
    assert (instance.state, calls) == ("cancelled", [])


def test_a_call_is_not_made_once_another_flow_in_its_batch_has_aborted_it(invoice, delegate):
    calls = delegate("work")
    publish("work:", head="record: Invoice\nabortOn: {status: [void]}")
    instance = flows.start("Flow", invoice)
    payment = Payment.objects.create(invoice=invoice)
    run(payment, "void: setField: invoice.status, value: void", name="Voiding", head="record: Payment")
    assert (fresh(instance).state, calls) == ("cancelled", [])


def test_a_loop_that_ends_its_own_wait_meets_the_step_limit(invoice, settings):
    settings.FLOWS = {"STEP_LIMIT": 20}
    wait = 'w wait: onTransition: Invoice, when: "status == sent", next: a'
    assert run(invoice, *THROUGH_ISSUED, wait).state == "stalled"
