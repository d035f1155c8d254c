"""Under autocommit, a registered model's receivers run as they would if it were not registered."""

from contextlib import nullcontext
from datetime import timedelta

import pytest
from django.db import connection, transaction
from django.db.models.signals import post_save, pre_save

from flows.models import ProcessInstance
from flows.testing import advance
from tests.records.support import run, started
from tests.shop.models import CreditNote, Invoice, Payment
from tests.support import elsewhere, fresh, publish

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.mark.parametrize("model", [Invoice, CreditNote])
def test_post_save_comes_after_the_commit_of_the_row_and_its_start(connect, model):
    publish("noop:", head="trigger: {onCreate: Invoice}")
    seen = []
    connect(lambda row: seen.append(connection.in_atomic_block), model, pre_save)
    connect(lambda row: seen.append(elsewhere(lambda: (model.objects.count(), started("Flow")))), model, post_save)
    model.objects.create()
    assert seen == [False, (1, 1)]


@pytest.mark.parametrize("fails", [False, True])
def test_the_first_step_waits_for_the_receivers_and_no_longer(connect, delegate, fails):
    calls = delegate("work")
    publish("work:", head="trigger: {onCreate: Invoice}")

    def receiver(row):
        elsewhere(advance)
        assert not calls
        if fails:
            raise ValueError

    connect(receiver)
    with pytest.raises(ValueError) if fails else nullcontext():
        Invoice.objects.create()
    advance()
    assert (len(calls), Invoice.objects.count()) == (1, 1)


def test_the_first_step_runs_a_few_seconds_later_if_the_receivers_never_return(connect, delegate):
    calls, seen = delegate("work"), []
    publish("work:", head="trigger: {onCreate: Invoice}")
    connect(lambda row: [elsewhere(lambda: advance(timedelta(seconds=6))), seen.append(len(calls))])
    Invoice.objects.create()
    assert seen == [1]


def test_a_wait_ends_only_after_the_receivers_too(invoice, connect):
    instance, seen = run(invoice, "paid wait: onCreate: Payment, via: invoice"), []
    connect(lambda row: [elsewhere(advance), seen.append(fresh(instance).state)], Payment)
    Payment.objects.create(invoice=invoice)
    advance()
    assert (seen, fresh(instance).state) == (["running"], "completed")


@pytest.mark.parametrize("in_transaction", [False, True])
def test_a_trigger_sees_what_a_receiver_fills_in(connect, in_transaction):
    publish("noop:", name="Keyed", head="trigger: {onCreate: Invoice, businessKey: number}")
    publish("noop:", name="Large", head='trigger: {onCreate: Invoice, when: "total > 10"}')
    connect(lambda row: Invoice.objects.update(number="N1", total=20))
    (transaction.atomic(Invoice.objects.create) if in_transaction else Invoice.objects.create)()
    assert (ProcessInstance.objects.get(process="Keyed").business_key, started("Large")) == ("N1", 1)
