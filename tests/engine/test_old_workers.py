"""A worker whose code is behind the definition or the database leaves the step to others, and spends nothing."""

from contextlib import contextmanager
from datetime import timedelta

import pytest
from django.db import connection

import flows
from flows.models import Incident, ProcessInstance, Token
from flows.registry import registry
from flows.testing import advance, assert_path
from tests.shop.models import Invoice, Payment
from tests.support import fresh, publish

pytestmark = pytest.mark.django_db

PROMPTLY = timedelta(seconds=5)


def sql(statement):
    with connection.cursor() as cursor:
        connection.check_constraints()
        cursor.execute(statement)


@contextmanager
def without_column(table, column):
    sql(f"ALTER TABLE {table} RENAME COLUMN {column} TO gone")
    try:
        yield
    finally:
        sql(f"ALTER TABLE {table} RENAME COLUMN gone TO {column}")


@contextmanager
def without_table(table):
    sql(f"ALTER TABLE {table} RENAME TO gone")
    try:
        yield
    finally:
        sql(f"ALTER TABLE gone RENAME TO {table}")


@contextmanager
def without_delegate(name):
    held = registry.delegates.pop(name)
    registry.revision += 1
    yield
    registry.delegates[name] = held
    registry.revision += 1


LACKS = {
    "a delegate": (lambda: without_delegate("charge"), "`charge`"),
    "the record's column": (lambda: without_column("shop_invoice", "number"), "no column shop_invoice.number"),
    "the record's table": (lambda: without_table("shop_invoice"), "no table shop_invoice"),
    "a column that a condition follows": (lambda: without_column("shop_customer", "email"), "shop_customer.email"),
    "a column that the delegate reads": (lambda: without_column("shop_payment", "amount"), "shop_payment.amount"),
}


@pytest.fixture
def calls(delegate):
    made = delegate("charge", lambda step: list(Payment.objects.all()))
    publish(
        "known decision: if: \"customer.name == 'Acme'\", then: charge, else: end",
        "charge: delegate: charge, onError: end",
    )
    return made


@pytest.mark.parametrize("lack", LACKS)
def test_the_step_is_left_until_other_code_takes_it(invoice, calls, lack):
    instance = flows.start("Flow", invoice)
    lacking, reason = LACKS[lack]
    with lacking():
        advance(timedelta(seconds=45))
        token = Token.objects.get()
        assert (token.state, token.attempts, token.blocked_since) == ("ready", 0, None)
        assert reason in instance.history.get(kind="noted").message
        assert len(calls) == (lack == "a column that the delegate reads")
    advance(PROMPTLY)
    assert_path(instance, "known", "charge")
    assert (calls[-1].attempt, Incident.objects.count(), len({call.idempotency_key for call in calls})) == (1, 0, 1)


@pytest.mark.parametrize("lack", ["a delegate", "a column that the delegate reads"])
def test_it_is_an_incident_only_after_ten_minutes(invoice, calls, lack):
    instance = flows.start("Flow", invoice)
    lacking, reason = LACKS[lack]
    with lacking():
        advance(timedelta(minutes=9, seconds=50))
        assert not Incident.objects.exists()
        advance(timedelta(seconds=20))
        assert reason in Incident.objects.open().get().message
    flows.retry(instance)
    advance()
    assert_path(instance, "known", "charge")


def test_a_delegate_that_cannot_fill_a_new_column_spends_nothing(invoice, delegate, monkeypatch):
    calls = delegate("pay", lambda step: Payment.objects.create(invoice=step.record, amount=1))
    publish("pay: delegate: pay, onError: end")
    instance = flows.start("Flow", invoice)
    with monkeypatch.context() as old_code:
        older = tuple(field for field in Payment._meta.local_concrete_fields if field.name != "amount")
        old_code.setitem(vars(Payment._meta), "local_concrete_fields", older)
        advance(timedelta(seconds=10))
        assert "no field for the column shop_payment.amount" in instance.history.get(kind="noted").message
    advance(PROMPTLY)
    assert ([call.attempt for call in calls], Payment.objects.count(), Incident.objects.count()) == ([1, 1], 1, 0)


@pytest.mark.django_db(transaction=True)
def test_a_delegate_that_is_not_atomic_is_not_called_again_by_the_same_code(invoice, delegate):
    calls = delegate("charge", lambda step: list(Payment.objects.all()), atomic=False)
    publish("charge: delegate: charge, onError: end")
    instance = flows.start("Flow", invoice)
    with without_column("shop_payment", "amount"):
        advance(timedelta(seconds=10))
    advance(PROMPTLY)
    assert ([call.attempt for call in calls], fresh(instance).state, Incident.objects.count()) == (
        [1, 1],
        "completed",
        0,
    )


def test_a_mistake_in_a_delegates_own_sql_is_an_ordinary_failure(invoice, delegate):
    delegate("count", lambda step: sql("SELECT shop_invoice.totl FROM shop_invoice"))
    publish("count: delegate: count, onError: end")
    instance = flows.start("Flow", invoice)
    advance()
    assert (fresh(instance).state, Incident.objects.get().resolution) == ("completed", "routed")


def test_a_record_of_an_unknown_model_is_not_taken_for_a_locked_or_a_deleted_one():
    publish("noop:")
    instance = flows.start("Flow", Invoice.objects.create())
    ProcessInstance.objects.update(record_model="attic.invoice")
    advance(timedelta(minutes=1))
    assert (fresh(instance).state, Token.objects.get().blocked_since) == ("running", None)
    advance(timedelta(minutes=10))
    assert "runs over attic.invoice" in Incident.objects.open().get().message
    flows.cancel(instance)
    assert fresh(instance).state == "cancelled"
