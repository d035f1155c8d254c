"""Soft deletes, and records that vanish with no signal."""

from datetime import timedelta

import pytest
from django.contrib.auth.models import Group
from django.core.exceptions import ImproperlyConfigured
from django.db import connection, models, transaction
from django.db.models.functions import Now
from django.test.utils import isolate_apps
from django.utils import timezone

import flows
from errorcodes import EngineError
from flows.models import ProcessInstance, UserTask
from flows.operations import maintenance
from flows.testing import advance
from flows.worker import sweep
from tests.records.support import run, started
from tests.shop.models import Account, CreditNote, Invoice, Order, Payment, Recipient, Tenant
from tests.support import fresh, postgres_only, publish, race

pytestmark = pytest.mark.django_db

HOLD = "hold wait: after: P9D"
REFUSING = "record: Invoice\nwhenDeleted: refuse"


@pytest.fixture(params=["flag", "time", "expression"])
def remove(request):
    """Registers invoices as soft-deleted, and gives a function that deletes one."""
    name, value = {"flag": ("urgent", True), "time": ("sent_at", timezone.now())}.get(request.param, ("sent_at", Now()))
    flows.register(Invoice, deleted=name)

    def soft_delete(invoice, **options):
        setattr(invoice, name, value)
        invoice.save(**options)

    soft_delete.values = {name: value}
    return soft_delete


@pytest.fixture
def farewells(delegate):
    """The numbers of the invoices that an `onDelete` process has run for."""
    calls = delegate("farewell")
    publish("bye: delegate: farewell", name="Bye", head="trigger: {onDelete: Invoice}")
    return lambda: advance() or [step.record.number for step in calls]


def restore(invoice):
    invoice.urgent, invoice.sent_at = False, None
    invoice.save()


def ending(instance):
    return fresh(instance).state, instance.history.last().message


def test_a_soft_delete_cancels_at_once_and_starts_on_delete_once(invoice, remove, farewells):
    instance, stale = run(invoice, HOLD), fresh(invoice)
    remove(invoice)
    assert ending(instance) == ("cancelled", "The record was deleted.")
    remove(stale)
    fresh(invoice).save()
    assert farewells() == ["A-1"]
    invoice.delete()
    assert farewells() == ["A-1"]


def test_a_restored_record_can_be_deleted_again_and_starts_no_once_only_process_again(remove, farewells):
    publish(HOLD, name="Once", head="trigger: {onUpdate: Invoice}")
    invoice = Invoice.objects.create(number="1")
    invoice.save()
    for _ in range(2):
        remove(invoice)
        restore(invoice)
    invoice.delete()
    assert (farewells(), started("Once")) == (["1"] * 3, 1)


def test_a_save_that_does_not_write_the_mark_deletes_nothing(invoice, remove, farewells):
    instance = run(invoice, HOLD)
    remove(invoice, update_fields=["note"])
    assert (fresh(instance).state, farewells()) == ("running", [])


def test_refuse_stores_nothing(invoice, remove, farewells):
    instance = run(invoice, HOLD, head=REFUSING)
    with pytest.raises(EngineError, match="while Flow is running"), transaction.atomic():
        remove(invoice)
    assert (fresh(invoice).urgent, fresh(invoice).sent_at, farewells()) == (False, None, [])
    flows.cancel(instance)
    remove(invoice)
    assert farewells() == ["A-1"]


def test_nothing_hears_a_deleted_row(invoice, remove):
    for event in ("onCreate", "onUpdate", "onTransition"):
        publish(HOLD, name=event, head=f"trigger: {{{event}: Invoice}}")
    invoice.status = "void"
    remove(invoice)
    invoice.status = "paid"
    invoice.save(update_fields=["status"])
    Invoice.objects.create(**remove.values)
    assert not ProcessInstance.objects.exists()


def test_no_delegate_runs_on_a_row_that_was_deleted_in_bulk(invoice, remove, delegate, farewells):
    calls, instance = delegate("work"), run(invoice, HOLD, "work:")
    Invoice.objects.update(**remove.values)
    advance(timedelta(days=10))
    assert (fresh(instance).state, calls, farewells()) == ("cancelled", [], [])
    invoice.delete()
    assert farewells() == ["A-1"]


@pytest.mark.parametrize("step", ["drop: setField: urgent, value: true", "update:", "save:"])
def test_a_flow_may_delete_its_record(invoice, delegate, farewells, step):
    flows.register(Invoice, deleted="urgent")
    delegate("update", lambda step: step.update(urgent=True))
    delegate("save", lambda step: (setattr(step.record, "urgent", True), step.record.save())[1])
    other, own = run(invoice, HOLD, name="Other"), run(invoice, step, "more: setField: note, value: late")
    assert (fresh(other).state, own.state, fresh(invoice).note, farewells()) == ("cancelled", "cancelled", "", ["A-1"])


def test_a_setter_that_another_instance_refuses_is_an_incident(invoice):
    flows.register(Invoice, deleted="urgent")
    run(invoice, HOLD, name="Other", head=REFUSING)
    instance = run(invoice, "drop: setField: urgent, value: true")
    assert "while Other is running" in instance.incidents.get().message and not fresh(invoice).urgent


@pytest.mark.parametrize("through", [Invoice, CreditNote])
def test_a_child_is_deleted_through_either_class(remove, through):
    note = CreditNote.objects.create()
    instances = [run(note, HOLD, name=name, head=f"record: {name}") for name in ("Invoice", "CreditNote")]
    remove(through.objects.get())
    assert [fresh(instance).state for instance in instances] == ["cancelled"] * 2


def test_a_fan_out_passes_over_deleted_rows(invoice, mailoutbox):
    flows.register(Invoice, deleted="urgent")
    order = invoice.order = Order.objects.create()
    invoice.save()
    Invoice.objects.create(order=order, number="B-2", urgent=True)
    run(order, 'tell: notify: {forEach: Invoice, to: a@x.example, subject: "{number}", body: b}', head="record: Order")
    assert [message.subject for message in mailoutbox] == ["A-1"]


def test_a_message_finds_the_record_that_has_replaced_a_deleted_one(invoice, remove):
    publish(HOLD, head="record: Invoice\ntrigger: {onMessage: paid, businessKey: number}")
    remove(invoice)
    successor = Invoice.objects.create(number=invoice.number)
    flows.send("paid", invoice.number)
    assert ProcessInstance.objects.get().record == successor


@pytest.mark.parametrize("name", ["status", "updated_at"])
def test_a_column_that_cannot_mark_a_delete_is_refused(name):
    with pytest.raises(ImproperlyConfigured, match="deleted= takes a flag"):
        flows.register(Invoice, deleted=name)


@postgres_only
@pytest.mark.django_db(transaction=True)
def test_five_at_once_are_one_delete(invoice, remove, farewells):
    copies = [fresh(invoice) for _ in range(5)]
    assert race(*(lambda copy=copy: remove(copy) for copy in copies)) == [None] * 5
    assert farewells() == ["A-1"]


def vanish(model, condition="TRUE"):
    with connection.cursor() as cursor:
        cursor.execute(f"DELETE FROM {model._meta.db_table} WHERE {condition}")


@pytest.mark.parametrize("model", [Invoice, Tenant, Account])
def test_the_sweep_ends_the_instance_and_the_task_of_a_vanished_record(admin_user, model):
    Group.objects.create(name="clerks").user_set.add(admin_user)
    publish("look userTask: assignee: clerks", head=f"trigger: {{onCreate: {model.__name__}}}")
    keys = [{"code": "a"}, {"code": "b", "hidden": True}] if model is Account else [{}, {}]
    gone, kept = (model.objects.create(status=status, **key) for status, key in zip(("x", "y"), keys, strict=True))
    advance()
    vanish(model, "status = 'x'")
    sweep.run()
    assert ending(ProcessInstance.objects.for_record(gone).get()) == ("cancelled", "The record was deleted.")
    assert UserTask.objects.open().get().instance == ProcessInstance.objects.for_record(kept).get()
    model.objects.create(pk=gone.pk)
    assert started("Flow") == 3


@pytest.mark.skipif(not hasattr(models, "DB_CASCADE"), reason="needs Django 6.1")
@pytest.mark.django_db(transaction=True)
@isolate_apps("tests.shop")
def test_the_sweep_ends_what_the_databases_own_cascade_has_deleted():
    def model(name, **fields):
        return type(name, (models.Model,), {"__module__": "tests.shop.models", **fields})

    shelf = model("Shelf")
    box = model("Box", shelf=models.ForeignKey(shelf, models.DB_CASCADE))
    flows.register(box)
    with connection.schema_editor() as editor:
        editor.create_model(shelf)
        editor.create_model(box)
    try:
        instance = run(box.objects.create(shelf=shelf.objects.create()), HOLD, head="record: Box")
        shelf.objects.all().delete()
        assert (box.objects.count(), fresh(instance).state) == (0, "running")
        sweep.run()
        assert ending(instance) == ("cancelled", "The record was deleted.")
    finally:
        with connection.schema_editor() as editor:
            editor.delete_model(box)
            editor.delete_model(shelf)


def test_the_sweep_finds_a_bulk_soft_delete_and_leaves_what_needs_no_record(invoice, remove):
    publish(HOLD, name="Bye", head="trigger: {onDelete: Invoice}")
    publish(HOLD, name="Alone", head="")
    publish(HOLD, name="Once", head="trigger: {onUpdate: Invoice}")
    flows.start("Alone")
    Invoice.objects.create().delete()
    invoice.save()
    Invoice.objects.update(**remove.values)
    sweep.run()
    restore(fresh(invoice))
    states = ProcessInstance.objects.order_by("pk").values_list("process", "state")
    assert list(states) == [("Alone", "running"), ("Bye", "running"), ("Once", "cancelled")]


def test_a_sweep_that_runs_out_of_time_is_continued_by_the_next(django_assert_max_num_queries):
    publish(HOLD)
    made = Invoice.objects.bulk_create(Invoice() for _ in range(2500))
    flows.start_many("Flow", Invoice.objects.all())
    vanish(Invoice, f"id IN ({made[1200].pk}, {made[-1].pk})")
    cancelled, counts = ProcessInstance.objects.filter(state="cancelled"), []
    for turn in range(4):
        if turn == 3:
            vanish(Invoice, f"id = {made[0].pk}")
        with django_assert_max_num_queries(30):
            maintenance.cancel_for_vanished_records(for_seconds=0)
        counts.append(cancelled.count())
    assert counts == [0, 1, 2, 3]


def test_records_that_cannot_be_looked_up_are_not_taken_for_deleted(invoice, caplog):
    payment, recipient = Payment.objects.create(invoice=invoice), Recipient.objects.create(invoice=invoice)
    for record in (invoice, payment, recipient):
        run(record, HOLD, name=type(record).__name__, head=f"record: {type(record).__name__}")
    ProcessInstance.objects.filter(process="Invoice").update(record_model="shop.renamed")
    ProcessInstance.objects.filter(process="Payment").update(record_key="no number")
    vanish(Recipient)
    sweep.run()
    assert ProcessInstance.objects.get(state="cancelled").process == "Recipient" and "shop.payment" in caplog.text
