"""Senders, waits and workers on real connections, at once."""

import pytest
from django.db import transaction

import flows
from flows.db import claim_queries, clock
from flows.models import Message, ProcessInstance
from flows.testing import advance
from tests.shop.models import Invoice, Order
from tests.support import elsewhere, fresh, one_batch, postgres_only, publish, race, wait_until

pytestmark = [postgres_only, pytest.mark.django_db(transaction=True)]

ROUNDS = 15
HEAD = "record: Invoice\nvars: [{name: payment}]"
WAIT = "w wait: message: settled, key: number, into: payment"


def start(number="A"):
    return flows.start("Flow", Invoice.objects.create(number=number))


def settle():
    """Run the workers until nothing that a lock has put off is left."""

    def is_idle():
        advance()
        due = claim_queries.queue_status().first_due
        return due is None or due > clock.now() + 3

    wait_until(is_idle)


def completed():
    return ProcessInstance.objects.filter(state="completed")


def test_a_message_that_is_delivered_while_its_wait_is_being_reached_is_not_lost():
    publish(WAIT, head=HEAD)
    instance = start()
    with transaction.atomic():
        one_batch(10)
        elsewhere(lambda: (flows.send("settled", "A"), advance()))
        assert Message.objects.get().due is None
    advance()
    assert fresh(instance).state == "completed"


def test_a_wait_that_is_reached_while_its_message_is_uncommitted_gets_it():
    publish(WAIT, head=HEAD)
    instance = start()
    with transaction.atomic():
        flows.send("settled", "A")
        elsewhere(advance)
    advance()
    assert fresh(instance).state == "completed"


def test_a_wait_that_looks_while_another_worker_is_resting_its_message_looks_again():
    publish(WAIT, head=HEAD)
    flows.send("settled", "A")
    with transaction.atomic():
        one_batch(10)
        instance = elsewhere(start)
        elsewhere(advance)
    settle()
    assert fresh(instance).state == "completed"


def test_a_sender_waits_for_no_lock_and_a_locked_instance_gets_its_message_later():
    publish(WAIT, head=HEAD)
    instance = start()
    advance()
    with transaction.atomic():
        for model in (Invoice, ProcessInstance):
            model.objects.select_for_update().get()
        elsewhere(lambda: (flows.send("settled", "A"), advance()))
    settle()
    assert fresh(instance).state == "completed"


def test_senders_and_workers_at_once_lose_no_message():
    publish(WAIT, head=HEAD)
    for number in range(ROUNDS):
        start(number)
        results = race(lambda number=number: flows.send("settled", number, number), advance, advance)
        assert not [result for result in results if isinstance(result, Exception)]
    settle()
    assert [instance.vars["payment"] for instance in completed().order_by("pk")] == list(range(ROUNDS))


def test_of_two_waits_for_one_message_one_takes_it():
    publish(WAIT, head=HEAD)
    for number in range(ROUNDS):
        start(number), start(number)
        flows.send("settled", number, number)
        assert race(*[lambda: [one_batch(1) for _ in range(4)] and None] * 2) == [None, None]
    settle()
    assert sorted(instance.vars["payment"] for instance in completed()) == list(range(ROUNDS))


def test_many_messages_and_waits_under_one_key_pair_up():
    publish(WAIT, head=HEAD)

    def send():
        for number in range(ROUNDS):
            flows.send("settled", "A", number)

    def begin():
        for _ in range(ROUNDS):
            start()
            advance()

    assert race(send, begin, lambda: [advance() for _ in range(ROUNDS)] and None) == [None] * 3
    wait_until(lambda: advance() or completed().count() == ROUNDS)
    assert sorted(instance.vars["payment"] for instance in completed()) == list(range(ROUNDS))


def test_a_message_that_meets_a_cancel_is_either_taken_or_still_there():
    publish(WAIT, head=HEAD)
    for number in range(ROUNDS):
        instance = start(number)
        advance()
        sent = flows.send("settled", number)
        race(advance, lambda instance=instance: flows.cancel(instance))
        assert (fresh(instance).state, fresh(sent).taken is None) in [("completed", False), ("cancelled", True)]


def test_one_idempotency_key_sends_once():
    publish("noop:", head="trigger: {onMessage: order}")
    results = race(*[lambda: flows.send("order", "1", idempotency_key="k")] * 6)
    assert (set(results), ProcessInstance.objects.count()) == ({Message.objects.get()}, 1)


def test_start_many_under_one_key_starts_each_record_once():
    publish("noop:")
    Invoice.objects.bulk_create(Invoice() for _ in range(50))
    assert sum(race(*[lambda: flows.start_many("Flow", Invoice.objects.all(), idempotency_key="k")] * 4)) == 50
    assert ProcessInstance.objects.count() == 50


def test_a_condition_hears_a_related_write_that_began_before_its_instance():
    publish("w wait: if: \"order.note == 'go'\"")
    order = Order.objects.create()
    invoice = Invoice.objects.create(order=order)
    with transaction.atomic():
        order.note = "go"
        order.save()
        instance = elsewhere(lambda: flows.start("Flow", invoice))
        elsewhere(advance)
    advance()
    assert fresh(instance).state == "completed"


def test_a_change_that_meets_the_end_of_a_repeating_instance_starts_one_more(invoice):
    publish("rest wait: after: P1D", head="trigger: {onUpdate: Invoice, repeat: true}")
    invoice.save()
    advance()
    with transaction.atomic():
        invoice.save()
        elsewhere(lambda: (flows.cancel(ProcessInstance.objects.get()), advance()))
    settle()
    assert list(ProcessInstance.objects.order_by("pk").values_list("state", flat=True)) == ["cancelled", "running"]
