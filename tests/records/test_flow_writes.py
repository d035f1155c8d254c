"""A flow's write passes the rules, and then goes through the model."""

import time
from datetime import timedelta

import pytest
from django.contrib.auth.models import Group, User
from django.core import checks
from django.core.exceptions import ValidationError
from django.db import connection, transaction
from django.db.models import F
from django.db.models.signals import pre_save
from django.test.utils import CaptureQueriesContext

import flows
from errorcodes import EngineError
from flows.engine import savepoints
from flows.models import Incident, ProcessInstance, UserTask
from flows.testing import advance
from tests.records.support import SluggedDocument, run, started
from tests.shop.models import Document, Invoice, LedgerEntry, Order, Payment, Recipient, Stage, Tenant
from tests.support import elsewhere, fresh, postgres_only, publish

pytestmark = pytest.mark.django_db

ISSUE = "issue: setField: status, value: issued"
MAIL = "tell: notify: {to: a@acme.example, subject: x, body: x, outcome: delivery}"
FORM = "{name: Edit, forEntity: Invoice, fields: [note], editable: [note], actions: [Done]}"


def complete(**values):
    user = User.objects.create(username="clerk")
    user.groups.add(Group.objects.get())
    flows.complete_task(UserTask.objects.get(), user, values=values)


@pytest.mark.parametrize(
    ("step", "column", "value"),
    [
        (ISSUE, "status", "issued"),
        ("a: setField: note, value: x", "note", "x"),
        ("a: delegate: note", "note", "x"),
        ("a: delegate: issue", "status", "issued"),
        ("a: delegate: count", "reminders", 1),
        (MAIL, "delivery", "sent"),
    ],
)
def test_receivers_hear_a_write_once_and_what_they_derive_is_stored(invoice, delegate, connect, step, column, value):
    delegate("note", lambda step: step.update(note="x"))
    delegate("issue", lambda step: step.update(status="issued", note="x"))
    delegate("count", lambda step: step.update(reminders=F("reminders") + 1))
    publish("noop:", name="Updated", head="trigger: {onUpdate: Invoice}")
    heard = []
    connect(lambda row: setattr(row, "reference", f"for {getattr(row, column)}"), signal=pre_save)
    connect(lambda row: heard.append(getattr(fresh(row), column)))
    assert run(invoice, step).state == "completed"
    assert (heard, fresh(invoice).reference, started("Updated")) == ([value], f"for {value}", 0)


def test_a_tasks_form_is_one_save_and_one_update(invoice, connect):
    Group.objects.create(name="Finance")
    publish("noop:", name="Updated", head="trigger: {onUpdate: Invoice, repeat: true}")
    run(invoice, "edit userTask: assignee: Finance, form: Edit", forms=FORM)
    heard = []
    connect(lambda row: heard.append(row.note))
    complete(note="Checked.")
    assert (heard, started("Updated")) == (["Checked."], 1)


def test_a_fan_outs_outcome_is_saved_and_undoes_no_edit(invoice, connect):
    for name in "ab":
        Recipient.objects.create(invoice=invoice, name=name, email=f"{name}@acme.example")
    heard = []
    connect(lambda row: [heard.append((row.name, row.delivery)), Recipient.objects.update(name="new")], Recipient)
    run(invoice, "tell: notify: {forEach: Recipient, to: email, subject: x, body: x, outcome: delivery}")
    assert heard == [("a", "sent"), ("new", "sent")]


def test_a_registered_proxys_own_save_runs(monkeypatch):
    monkeypatch.delitem(flows.registry.registry.models, "shop.document")
    flows.register(SluggedDocument, status="status")
    document = Document.objects.create(name="plan")
    run(document, "a: setField: status, value: filed", head="record: SluggedDocument")
    assert fresh(document).slug == "filed-plan"


def test_a_model_that_nothing_observes_keeps_its_batched_update():
    publish(ISSUE)
    Invoice.objects.bulk_create(Invoice() for _ in range(5))
    flows.start_many("Flow", Invoice.objects.all())
    with CaptureQueriesContext(connection) as queries:
        advance()
    assert sum(query["sql"].startswith('UPDATE "shop_invoice"') for query in queries) == 1


def test_update_stores_no_other_edit_and_the_record_shows_what_was_derived(invoice, delegate, connect):
    def work(step):
        step.record.number, step.record.note = "unsaved", "replaced"
        step.update(note="x")
        assert (step.record.number, step.record.note, step.record.reference) == ("unsaved", "x", "derived")

    delegate("work", work)
    connect(lambda row: setattr(row, "reference", "derived"), signal=pre_save)
    assert (run(invoice, "work:").state, fresh(invoice).number) == ("completed", "A-1")


def test_later_steps_see_and_keep_what_a_receiver_wrote_behind_the_objects_back(invoice, delegate, connect):
    calls = delegate("work")
    connect(lambda row: Invoice.objects.update(reminders=F("reminders") + 1))
    run(
        invoice,
        ISSUE,
        "b: setField: note, value: x",
        'c decision: if: "reminders == 2", then: work, else: end',
        "work:",
    )
    assert (calls[0].record.reminders, fresh(invoice).reminders) == (2, 2)


def test_a_gate_refuses_before_any_receiver_runs(connect):
    invoice, heard = Invoice.objects.create(), []
    connect(heard.append, signal=pre_save)
    assert (run(invoice, "a: setField: status, value: approved").state, heard) == ("stalled", [])


def test_a_validation_error_from_save_is_a_refusal_to_the_person(invoice, connect):
    def refuse(row):
        raise ValidationError("Too rude.")

    Group.objects.create(name="Finance")
    run(invoice, "edit userTask: assignee: Finance, form: Edit", forms=FORM)
    connect(refuse)
    with pytest.raises(EngineError, match="Too rude"):
        complete(note="!")
    assert (fresh(invoice).note, UserTask.objects.get().state) == ("", "open")


def raise_an_error():
    raise ValueError("No.")


def break_a_query():
    connection.cursor().execute("SELECT * FROM no_such_table")


def leave_a_dangling_key():
    LedgerEntry.objects.create(customer_id=10**6)


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("where", ["receiver", "gate", "another model's gate"])
@pytest.mark.parametrize(
    "fail", [raise_an_error, break_a_query, pytest.param(leave_a_dangling_key, marks=postgres_only)]
)
def test_a_neighbours_failure_runs_no_receiver_again(connect, where, fail):
    publish(ISSUE)
    publish("a: setField: status, value: failed", name="Other", head="record: Tenant")
    first, bad, last = (Invoice.objects.create(number=number) for number in ("first", "bad", "last"))
    flows.start("Flow", first)
    flows.start(*(("Other", Tenant.objects.create()) if "model" in where else ("Flow", bad)))
    flows.start("Flow", last)
    heard = []
    connect(lambda row: fail() if row == bad else heard.append(row.number))
    if where == "gate":
        flows.gate(Invoice, status="issued")(lambda row: row == bad and fail())
    flows.gate(Tenant, status="failed")(lambda row: fail())
    advance()
    assert heard == ["first", "last"]
    assert [fresh(row).status for row in (first, bad, last)] == ["issued", "draft", "issued"]
    assert Incident.objects.open().count() == 1


def test_a_receiver_that_hangs_stalls_its_own_step_alone(connect, monkeypatch):
    monkeypatch.setattr(savepoints, "_TIME_LIMIT", 0.5)
    monkeypatch.setattr(savepoints, "_BATCH_SECONDS", 0.1)
    publish(ISSUE)
    for number in ("first", "bad", "last"):
        flows.start("Flow", Invoice.objects.create(number=number))
    heard = []
    connect(lambda row: time.sleep(60) if row.number == "bad" else heard.append(row.number))
    advance()
    assert (heard, "time limit" in Incident.objects.get().message) == (["first", "last"], True)


@postgres_only
@pytest.mark.django_db(transaction=True)
def test_a_receiver_that_meets_a_lock_is_tried_again_alone(connect):
    publish(ISSUE)
    entry, heard = LedgerEntry.objects.create(), []
    for number in ("first", "blocked"):
        flows.start("Flow", Invoice.objects.create(number=number))
    connect(lambda row: [row.number == "blocked" and entry.save(), heard.append(row.number)])
    with transaction.atomic():
        entry.save()
        elsewhere(advance)
    assert heard == ["first"]
    advance(timedelta(seconds=5))
    assert (heard, Incident.objects.count()) == (["first", "blocked"], 0)


def test_a_mail_is_not_sent_again_when_saving_its_outcome_fails(invoice, connect, mailoutbox):
    failures = [ValueError("Not now.")]

    def fail_once(row):
        if failures:
            raise failures.pop()

    connect(fail_once)
    instance = run(invoice, MAIL)
    assert instance.state == "stalled"
    flows.retry(instance)
    advance()
    assert (fresh(instance).state, fresh(invoice).delivery, len(mailoutbox)) == ("completed", "sent", 1)


def test_what_a_receiver_saves_is_heard_after_the_write(invoice, connect):
    publish("paid wait: onCreate: Payment, via: invoice", name="Next", head="trigger: {onTransition: Invoice}")
    connect(lambda row: Payment.objects.create(invoice=row))
    run(invoice, ISSUE)
    assert ProcessInstance.objects.get(process="Next").state == "completed"


@pytest.mark.parametrize("act", [lambda row: row.delete(), lambda row: flows.cancel(ProcessInstance.objects.get())])
def test_a_receiver_may_end_the_instance_that_is_writing(invoice, delegate, connect, act):
    calls = delegate("work")
    connect(act)
    instance = run(invoice, ISSUE, "work:")
    assert (instance.state, instance.tokens.count(), calls) == ("cancelled", 0, [])


@pytest.mark.parametrize("atomic", [True, False])
def test_a_delegates_save_passes_the_gates(delegate, atomic):
    def approve(step):
        step.record.status = "approved"
        with pytest.raises(EngineError, match="needs a total"):
            step.record.save()
        step.record.total = 5
        step.record.save()

    delegate("approve", approve, atomic=atomic)
    invoice = Invoice.objects.create()
    assert (run(invoice, "approve:").state, fresh(invoice).status) == ("completed", "approved")


def test_a_delegates_save_passes_the_lifecycle(delegate):
    delegate("activate", lambda step: [setattr(step.record, "status", "active"), step.record.save()])
    tenant = Tenant.objects.create()
    run(tenant, "activate:", head="record: Tenant")
    assert ("cannot go from requested" in Incident.objects.get().message, fresh(tenant).status) == (True, "requested")


class NotNow(Exception):
    pass


def move(invoice, status):
    if status == "paid":
        raise NotNow("It has not been sent.")
    if status != "void":
        invoice.status, invoice.reference = status, f"moved with {invoice.note}"


@pytest.mark.parametrize("saves", [True, False])
@pytest.mark.parametrize("step", ["a: set: {status: issued, note: x}", "work:"])
def test_set_status_makes_the_change_in_one_save(invoice, delegate, connect, saves, step):
    flows.register(Invoice, set_status=lambda row, status: [move(row, status), saves and row.save()])
    delegate("work", lambda step: step.update(status="issued", note="x"))
    publish("noop:", name="Moved", head="trigger: {onTransition: Invoice}")
    heard = []
    connect(lambda row: heard.append(row.status))
    run(invoice, step)
    assert (heard, fresh(invoice).reference, started("Moved")) == (["issued"], "moved with x", 1)


@pytest.mark.parametrize(("status", "message"), [("paid", "It has not been sent."), ("void", "did not take")])
def test_set_status_refuses_as_a_gate_does(invoice, status, message):
    flows.register(Invoice, set_status=move)
    Group.objects.create(name="Finance")
    run(invoice, f"check userTask: assignee: Finance, setField: status, value: {status}")
    with pytest.raises(flows.exceptions.GateRefused, match=message):
        complete()
    assert fresh(invoice).status == "draft"


def test_set_status_is_given_the_row_of_a_status_that_is_one():
    flows.register(Order, set_status=lambda order, stage: setattr(order, "stage", stage))
    order, stage = Order.objects.create(), Stage.objects.create(name="Packed")
    run(order, "a: setRelationField: stage, value: packed", head="record: Order")
    assert fresh(order).stage == stage


def test_a_setter_that_auto_now_would_overwrite_is_refused():
    with pytest.raises(flows.DefinitionError, match="auto_now"):
        publish('a: setField: updatedAt, value: "2030-01-01T00:00:00Z"')


def test_two_registrations_of_one_table_add_up_or_fail_the_check():
    flows.register(SluggedDocument, lifecycle={"new": ["filed"]})
    assert not [error for error in checks.run_checks(tags=["flows_setup"]) if error.id == "flows.E019"]
    with pytest.raises(flows.DefinitionError, match="lifecycle"):
        publish("a: setField: status, value: lost", head="record: Document")
    flows.register(SluggedDocument, status="slug")
    (error,) = (error for error in checks.run_checks(tags=["flows_setup"]) if error.id == "flows.E019")
    assert "differ in status=" in error.msg


@pytest.mark.parametrize("by_update", [False, True])
def test_a_wait_hears_what_a_receiver_derives_after_a_flows_write(invoice, connect, by_update):
    def fill_in(row):
        if not row.reference:
            row.reference = "R-1"
            Invoice.objects.update(reference="R-1") if by_update else row.save()

    wait = "w wait: onUpdate: Invoice, when: \"reference == 'R-1'\""
    other = run(invoice, wait, name="Other")
    connect(fill_in)
    own = run(invoice, "issue: setField: status, value: issued", wait)
    assert (own.state, fresh(other).state) == ("completed", "completed")


@pytest.mark.django_db(transaction=True)
def test_a_commit_callback_that_raises_is_logged_and_drops_no_other(connect, caplog):
    invoices, told = Invoice.objects.bulk_create(Invoice() for _ in range(3)), []

    def tell(key):
        told.append(key)
        raise ConnectionError("The broker is down.")

    connect(lambda row: transaction.on_commit(lambda: tell(row.pk)))
    publish("issue: setField: status, value: issued")
    flows.start_many("Flow", Invoice.objects.all())
    advance()
    assert sorted(told) == [invoice.pk for invoice in invoices]
    assert caplog.text.count("ConnectionError: The broker is down.") == 3
    assert not ProcessInstance.objects.live().exists()
