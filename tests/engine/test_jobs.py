"""Two whole jobs, written as a user would write them."""

from datetime import timedelta

import pytest
from django.utils import timezone

import flows
from flows.models import ProcessInstance
from flows.testing import advance
from tests.shop.models import Customer, Invoice, Payment
from tests.support import fresh

pytestmark = pytest.mark.django_db

COLLECTION = """
processes:
  - name: Collection
    trigger: { onTransition: Payment, when: "status == 'requested'", repeat: true }
    steps:
      - { name: charge, kind: serviceTask, args: { delegate: charge, retry: { count: 3, every: PT1M } } }
      - name: answer
        kind: wait
        args:
          onTransition: Payment
          when: "status == 'captured' || status == 'declined'"
          expire: { after: P3D, then: giveUp }
      - { name: captured, kind: decision, args: { if: "status == 'captured'", then: markPaid, else: end } }
      - { name: markPaid, kind: serviceTask, args: { setField: invoice.status, value: paid, next: end } }
      - { name: giveUp, kind: serviceTask, args: { setField: status, value: unanswered } }
"""


def move(payment, status):
    payment = fresh(payment)
    payment.status = status
    payment.save()


@pytest.fixture
def payment(invoice, delegate):
    payment = Payment.objects.create(invoice=invoice, amount=100)
    payment.charges = delegate("charge")
    flows.publish(COLLECTION)
    move(payment, "requested")
    return payment


def test_a_payment_is_tried_again_after_a_decline(payment):
    for status in ("declined", "requested", "captured"):
        advance(timedelta(hours=1))
        move(payment, status)
    advance()
    assert fresh(payment.invoice).status == "paid"
    assert len({charge.idempotency_key for charge in payment.charges}) == 2
    assert not ProcessInstance.objects.live().exists()


def test_a_webhook_that_outruns_the_wait_is_not_lost(payment):
    move(payment, "captured")
    advance()
    assert fresh(payment.invoice).status == "paid"


def test_a_webhook_that_never_comes_ends_the_wait(payment):
    advance(timedelta(days=3, minutes=1))
    assert (fresh(payment).status, fresh(payment.invoice).status) == ("unanswered", "draft")


DUNNING = """
processes:
  - name: Dunning
    trigger: { onCreate: Invoice }
    abortOn: { status: [paid, void] }
    steps:
      - { name: due, kind: wait, args: { until: dueDate } }
      - { name: grace, kind: wait, args: { after: P3D } }
      - { name: first, kind: serviceTask, args: { notify: { to: customer.email, subject: First, body: "{number}" } } }
      - { name: week, kind: wait, args: { after: P7D } }
      - { name: second, kind: serviceTask, args: { notify: { to: customer.email, subject: Second, body: "{number}" } } }
      - { name: lastWeek, kind: wait, args: { after: P7D } }
      - { name: third, kind: serviceTask, args: { notify: { to: customer.email, subject: Third, body: "{number}" } } }
"""


def test_dunning_counts_from_the_due_date_and_stops_when_an_import_marks_it_paid(mailoutbox):
    flows.publish(DUNNING)
    customer, due = Customer.objects.create(email="a@x.example"), timezone.localdate() + timedelta(days=30)
    for number in ("unpaid", "paid"):
        Invoice.objects.create(number=number, customer=customer, due_date=due)

    def reminders(number):
        return [message.subject for message in mailoutbox if message.body == number]

    advance(timedelta(days=31))
    assert mailoutbox == []
    advance(timedelta(days=3))
    assert reminders("paid") == reminders("unpaid") == ["First"]
    Invoice.objects.filter(number="paid").update(status="paid")
    advance(timedelta(days=60))
    assert (reminders("unpaid"), reminders("paid")) == (["First", "Second", "Third"], ["First"])
    assert sorted(ProcessInstance.objects.values_list("state", flat=True)) == ["cancelled", "completed"]
