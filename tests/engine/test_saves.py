"""Triggers, aborts, deletes, and what a user's save() does."""

import copy
import pickle
import re
from contextlib import nullcontext, suppress
from datetime import timedelta

import pytest
from django.core import serializers
from django.db import connection, transaction
from django.db.models import F, Value
from django.db.models.deletion import Collector
from django.db.models.signals import post_save

import errorcodes
import flows
from errorcodes import Code
from flows.models import Incident, ProcessInstance, Token
from flows.registry import registry
from flows.testing import advance
from tests.shop.models import Account, CreditNote, Invoice, InvoiceProxy, LedgerEntry, Order, Payment, Stage, Tenant
from tests.support import fresh, publish, raises

pytestmark = pytest.mark.django_db

WAIT = "rest wait: after: P1D"


def states():
    return list(ProcessInstance.objects.order_by("pk").values_list("state", flat=True))


def set_status(record, status):
    record.status = status
    record.save()


@pytest.mark.parametrize("model", [Invoice, InvoiceProxy, CreditNote])
def test_on_create_starts_what_its_condition_matches_and_runs_no_step(model):
    publish("a: setField: note, value: ran", head='trigger: {onCreate: Invoice, when: "total > 10"}')
    model.objects.create(total="10.00")
    record = model.objects.create(total="10.01")
    record.save()
    assert ProcessInstance.objects.for_record(record).get() == ProcessInstance.objects.get()
    assert fresh(record).note == ""
    advance()
    assert fresh(record).note == "ran"


def test_a_record_with_its_own_key_is_created_once():
    publish(WAIT, head="trigger: {onCreate: Account}")
    Account(code="a").save()
    Account(code="a", name="again").save()
    assert states() == ["running"]


@pytest.mark.django_db(transaction=True)
def test_a_save_and_its_start_commit_together_under_autocommit():
    publish(WAIT, head="trigger: {onCreate: Tenant}")

    def fail(execute, sql, *rest):
        if "flows_token" in sql or "flows_start(" in sql:
            raise RuntimeError
        return execute(sql, *rest)

    with connection.execute_wrapper(fail), pytest.raises(RuntimeError):
        Tenant.objects.create()
    assert (Tenant.objects.count(), states()) == (0, [])


def test_a_trigger_starts_once_whatever_the_version(invoice):
    publish("a end", head="trigger: {onUpdate: Invoice}")
    invoice.save()
    advance()
    publish("b end", head="trigger: {onUpdate: Invoice}")
    invoice.save()
    assert states() == ["completed"]


def test_repeat_starts_again_when_no_instance_is_live(invoice):
    publish("a: setField: note, value: x", head="trigger: {onUpdate: Invoice, repeat: true}")
    invoice.save()
    advance()
    assert states() == ["completed"]
    invoice.save()
    assert states() == ["completed", "running"]


def test_on_transition_hears_saves_expressions_and_other_flows(invoice):
    publish(WAIT, head='trigger: {onTransition: Invoice, when: "status == ISSUED"}')
    invoice.save()
    set_status(invoice, F("status"))
    assert states() == []
    set_status(invoice, Value("issued"))
    publish("a: setField: status, value: issued", name="Issuer")
    flows.start("Issuer", Invoice.objects.create())
    advance()
    assert ProcessInstance.objects.filter(process="Flow").count() == 2


def test_a_condition_sees_only_what_was_saved(invoice):
    publish(WAIT, head='trigger: {onUpdate: Invoice, when: "urgent == true"}')
    invoice.urgent = True
    invoice.save(update_fields=["note"])
    assert states() == []


def test_a_blank_business_key_gets_a_timestamp():
    publish(WAIT, head="trigger: {onCreate: Invoice, businessKey: number, businessKeyStrategy: timestamp}")
    blank, _also_blank, _given = Invoice.objects.create(), Invoice.objects.create(), Invoice.objects.create(number="N1")
    blank.save()
    keys = list(ProcessInstance.objects.order_by("pk").values_list("business_key", flat=True))
    assert re.fullmatch(r"20\d{12}", keys[0])
    assert (fresh(blank).number, len(keys), keys[2]) == (keys[0], 3, "N1")


def test_loaddata_and_bulk_writes_start_nothing_and_start_many_does():
    publish(WAIT, head="trigger: {onCreate: Invoice}")
    Invoice.objects.bulk_create([Invoice(), Invoice()])
    data = serializers.serialize("json", Invoice.objects.all())
    Invoice.objects.all().delete()
    for loaded in serializers.deserialize("json", data):
        loaded.save()
    assert states() == []
    Payment.objects.bulk_create([Payment(invoice=record) for record in Invoice.objects.all() for _ in range(2)])
    assert flows.start_many("Flow", Invoice.objects.filter(payment__status="pending")) == 2
    assert flows.start_many("Flow", Invoice.objects.order_by("-pk")[:1]) == 1


def test_a_process_that_is_off_starts_nothing(invoice):
    publish(WAIT, head="trigger: {onCreate: Invoice}")
    first = flows.start("Flow", invoice, idempotency_key="k")
    flows.switch("Flow", on=False)
    assert flows.start("Flow", invoice, idempotency_key="k") == first
    publish("other end", head="trigger: {onCreate: Invoice}")
    Invoice.objects.create()
    with pytest.raises(errorcodes.EngineError, match="switched off"):
        flows.start("Flow", invoice)
    flows.switch("Flow", on=True)
    Invoice.objects.create()
    assert states() == ["running"] * 2


@pytest.mark.parametrize(
    ("name", "record", "cause"),
    [
        ("Nope", Invoice.objects.create, "No process named 'Nope'"),
        ("Flow", lambda: None, "needs a record"),
        ("Flow", Invoice, "Save the invoice"),
        ("Flow", Tenant.objects.create, "runs over shop.Invoice, not Tenant"),
    ],
)
def test_a_start_that_makes_no_sense_is_refused(name, record, cause):
    publish(WAIT)
    with pytest.raises(errorcodes.EngineError, match=cause):
        flows.start(name, record())


def test_a_trigger_that_the_code_has_outgrown_breaks_no_save_and_stalls_in_sight():
    definition = publish(WAIT, head='trigger: {onCreate: Invoice, when: "urgent == true"}')
    type(definition).objects.update(source=definition.source.replace("urgent", "removed"))
    registry.revision += 1
    Invoice.objects.create()
    advance(timedelta(minutes=11))
    registry.revision += 1
    assert "removed" in Incident.objects.open().get().message


def test_an_instance_finishes_on_its_own_version(invoice):
    publish(WAIT, "a: setField: note, value: one")
    flows.start("Flow", invoice)
    assert publish(WAIT, "a: setField: note, value: two").version == 2
    assert publish(WAIT, "a: setField: note, value: two").version == 2
    advance(timedelta(days=1))
    assert fresh(invoice).note == "one"


@pytest.mark.parametrize(
    "stale",
    [
        lambda record: record,
        fresh,
        copy.copy,
        lambda record: pickle.loads(pickle.dumps(record)),
        lambda record: InvoiceProxy.objects.get(),
        lambda record: Invoice.objects.defer("status").get(),
    ],
)
def test_a_stale_copys_save_keeps_what_the_flow_wrote(invoice, stale):
    held = stale(invoice)
    assert held.status == "draft"
    publish("a: set: {status: failed, failureMessage: why}")
    flows.start("Flow", invoice)
    advance()
    held.note = "edited"
    held.save()
    stored = fresh(invoice)
    assert (stored.status, stored.failure_message, stored.note) == ("failed", "why", "edited")
    set_status(held, "draft")
    assert fresh(invoice).status == "draft"


def test_a_saved_status_is_not_written_again_over_a_later_one(invoice):
    set_status(invoice, "issued")
    Invoice.objects.update(status="sent")
    invoice.save()
    assert fresh(invoice).status == "sent"


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("depth", [1, 2])
def test_a_rolled_back_edit_is_still_an_edit(invoice, depth):
    with transaction.atomic() if depth == 2 else nullcontext():
        with suppress(ZeroDivisionError), transaction.atomic():
            set_status(invoice, "void")
            raise ZeroDivisionError
        invoice.save()
    assert fresh(invoice).status == "void"


def test_a_receiver_that_raises_leaves_the_row_with_its_start_and_the_transaction_usable():
    publish(WAIT, head="trigger: {onCreate: Tenant}")

    def refuse(**kwargs):
        raise ValueError

    post_save.connect(refuse, Tenant)
    with pytest.raises(ValueError):
        Tenant.objects.create()
    post_save.disconnect(refuse, Tenant)
    assert (Tenant.objects.count(), states()) == (1, ["running"])


def test_a_model_that_is_not_registered_pays_nothing(django_assert_num_queries):
    with django_assert_num_queries(1):
        LedgerEntry.objects.create()
    assert Collector(using="default").can_fast_delete(LedgerEntry.objects.all())


ABORTING = "record: Invoice\nabortOn: {status: [void, paid], then: tidy}"


def test_abort_on_cancels_at_the_save_and_a_worker_runs_its_then(invoice, delegate):
    delegate("work", raises(flows.PermanentError("No.")))
    publish("work: next: end", "tidy: setField: note, value: tidied", head=ABORTING)
    flows.start("Flow", invoice)
    advance()
    set_status(invoice, "void")
    assert (states(), Incident.objects.get().resolution, fresh(invoice).note) == (["cancelled"], "cancelled", "")
    advance()
    assert (states(), fresh(invoice).note, Token.objects.count()) == (["cancelled"], "tidied", 0)


def test_abort_on_is_checked_before_every_move(invoice):
    publish(WAIT, "send: setField: status, value: sent, next: end", "tidy: setField: note, value: x", head=ABORTING)
    flows.start("Flow", invoice)
    advance()
    Invoice.objects.update(status="paid")
    advance(timedelta(days=1))
    assert (states(), fresh(invoice).status) == (["cancelled"], "paid")


def test_abort_on_a_status_that_is_a_row():
    order = Order.objects.create()
    publish(WAIT, head="record: Order\nabortOn: {status: [cancelled]}")
    flows.start("Flow", order)
    order.stage = Stage.objects.create(name="Cancelled")
    order.save()
    assert states() == ["cancelled"]


@pytest.mark.parametrize("act", [lambda record: set_status(record, "void"), lambda record: record.delete()])
def test_a_delegate_that_aborts_its_own_instance_still_commits(invoice, delegate, act):
    delegate("work", lambda step: [LedgerEntry.objects.create(), act(step.record)])
    publish("work:", "send: setField: status, value: sent", head="record: Invoice\nabortOn: {status: [void]}")
    instance = flows.start("Flow", invoice)
    advance()
    assert (states(), LedgerEntry.objects.count()) == (["cancelled"], 1)
    assert [entry.kind for entry in instance.history.all()] == ["succeeded", "cancelled"]


DELETES = {
    "instance": lambda record: fresh(record).delete(),
    "proxy": lambda record: InvoiceProxy.objects.get().delete(),
    "queryset": lambda record: Invoice.objects.all().delete(),
    "cascade": lambda record: record.customer.delete(),
}


@pytest.mark.parametrize("how", DELETES)
def test_deleting_a_record_cancels_its_instance(invoice, how):
    publish(WAIT)
    flows.start("Flow", invoice)
    DELETES[how](invoice)
    assert (states(), Token.objects.count()) == (["cancelled"], 0)


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("how", DELETES)
def test_when_deleted_refuse_gives_way_only_to_a_cascade(invoice, how):
    publish(WAIT, head="record: Invoice\nwhenDeleted: refuse")
    flows.start("Flow", invoice)
    if how == "cascade":
        DELETES[how](invoice)
        assert states() == ["cancelled"]
        return
    with pytest.raises(errorcodes.EngineError) as refusal:
        DELETES[how](invoice)
    assert (refusal.value.code, states(), Invoice.objects.count()) == (Code.DELETE_REFUSED, ["running"], 1)


def test_on_delete_reads_the_records_last_stored_values(invoice, delegate, mailoutbox):
    calls = delegate("work")
    notify = 'tell: notify: {to: customer.email, subject: "{number} of {total} is gone", body: x}'
    publish("work:", notify, head="trigger: {onDelete: Invoice}")
    Invoice.objects.update(number="A-2", extra={"a": 1}, due_date="2030-01-02")
    stored = fresh(invoice)
    invoice.delete()
    advance()
    record = calls[0].record
    assert (record.extra, record.due_date, record.updated_at) == ({"a": 1}, stored.due_date, stored.updated_at)
    assert (states(), mailoutbox[0].subject) == (["completed"], "A-2 of 100.00 is gone")


def test_a_new_record_under_a_deleted_ones_key_starts_anew():
    publish(WAIT, head="trigger: {onCreate: Account}")
    Account.objects.create(code="a").delete()
    Account.objects.create(code="a")
    assert states() == ["cancelled", "running"]
