"""Setters, decisions, gates and vars."""

import logging
from decimal import Decimal

import pytest
from django.core.exceptions import ValidationError
from django.db import connection
from django.db.models import F
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

import errorcodes
import flows
from errorcodes import Code
from flows.models import HistoryEntry, Incident, ProcessInstance, Token
from flows.testing import advance, assert_path
from tests.shop.models import Account, Customer, Invoice, Order, Stage, Tenant
from tests.support import fresh, publish

pytestmark = pytest.mark.django_db


def run(record, *steps, **options):
    publish(*steps, **options)
    instance = flows.start("Flow", record)
    advance()
    return fresh(instance)


def test_setters_write_their_columns_and_no_others(invoice):
    Invoice.objects.update(note="kept", reference="old")
    run(
        invoice,
        "a: setField: status, value: Sent to customer",
        'b: setField: sentAt, value: "{now}"',
        "c: clearField: reference",
        'd: set: {total: 12.50, urgent: true, dueDate: "{now}", customer: null}',
    )
    stored = fresh(invoice)
    assert (stored.status, stored.reference, stored.note) == ("sent", "", "kept")
    assert (stored.total, stored.urgent, stored.customer) == (Decimal("12.50"), True, None)
    assert stored.due_date == timezone.localdate(stored.sent_at)
    assert stored.updated_at > invoice.updated_at


def test_a_related_row_is_found_when_the_step_runs(invoice):
    Invoice.objects.update(order=Order.objects.create())
    instance = run(invoice, "a: setRelationField: order.stage, value: shipped")
    assert Incident.objects.open().get().code == Code.MISSING_ROW
    stage = Stage.objects.create(name="Shipped")
    flows.retry(instance)
    advance()
    assert Order.objects.get().stage == stage


def test_a_setter_over_an_unset_relation_says_so(invoice):
    instance = run(invoice, "a: setField: order.note, value: x")
    assert (instance.state, instance.history.get().message) == ("completed", "Nothing was written: order is not set.")


@pytest.mark.parametrize(("limit", "path"), [(99, "over"), (100, "under"), (None, "under")])
def test_a_decision_reads_along_foreign_keys(invoice, limit, path):
    Customer.objects.update(credit_limit=limit)
    steps = ('check decision: if: "total > customer.creditLimit", then: over, else: under', "over end", "under end")
    assert_path(run(invoice, *steps), "check", path)


def test_a_decision_sees_what_the_delegate_before_it_stored(invoice, delegate):
    delegate("work", lambda step: Invoice.objects.update(urgent=True))
    steps = ("work:", 'check decision: if: "urgent == true", then: now, else: later', "now end", "later end")
    assert_path(run(invoice, *steps), "work", "check", "now")


@pytest.mark.parametrize("make", [Tenant.objects.create, lambda: Account.objects.create(code="a/1 ü", hidden=True)])
def test_uuid_and_text_keys_and_hidden_rows(make):
    record = make()
    instance = run(
        record, "a: setField: name, value: done", "b: delegate: noop", head=f"record: {type(record).__name__}"
    )
    assert (instance.state, instance.record.name) == ("completed", "done")
    assert ProcessInstance.objects.for_record(record).get() == instance


def test_the_lifecycle_refuses_and_nothing_of_the_step_is_written():
    tenant = Tenant.objects.create()
    run(tenant, "a: set: {name: changed, status: active}", head="record: Tenant")
    incident = Incident.objects.open().get()
    assert incident.code == Code.TRANSITION_REFUSED
    assert "from requested to active" in incident.message
    assert (fresh(tenant).name, fresh(tenant).status) == ("", "requested")


@pytest.mark.parametrize(
    ("error", "code"),
    [(ValidationError("Not yet."), Code.GATE_REFUSED), (errorcodes.EngineError("Not yet.", 20007), 20007)],
)
def test_a_gates_refusal_is_an_incident_and_the_call_before_it_is_not_repeated(invoice, delegate, error, code):
    @flows.gate(Invoice, status="sent")
    def needs_a_note(record):
        if not record.note:
            raise error

    calls = delegate("work")
    instance = run(invoice, "work:", "send: setField: status, value: sent")
    incident = Incident.objects.open().get()
    assert (incident.step, incident.code, incident.message.split(": ")[1]) == ("send", code, "Not yet.")
    Invoice.objects.update(note="now")
    flows.retry([incident])
    advance()
    assert (fresh(instance).state, fresh(invoice).status, len(calls)) == ("completed", "sent", 1)


@pytest.mark.django_db(transaction=True)
def test_a_step_that_breaks_its_batch_stalls_alone(delegate):
    @flows.gate(Invoice, status="sent")
    def broken(record):
        if record.urgent:
            connection.cursor().execute("SELECT * FROM no_such_table")

    calls = delegate("work")
    publish("work:", "mark: setField: note, value: marked", "send: setField: status, value: sent")
    for number in range(5):
        flows.start("Flow", Invoice.objects.create(urgent=number == 2))
    advance()
    incident = Incident.objects.open().get()
    assert (incident.step, incident.instance.record.note, incident.instance.record.urgent) == ("send", "marked", True)
    assert (Invoice.objects.filter(status="sent").count(), len(calls)) == (4, 5)


def test_two_processes_on_one_record_both_run(invoice):
    publish("a: setField: note, value: one", name="One")
    publish("a: setField: reference, value: two", name="Two")
    flows.start("One", invoice)
    flows.start("Two", invoice)
    advance()
    assert (fresh(invoice).note, fresh(invoice).reference) == ("one", "two")


def test_a_batch_costs_the_same_queries_whatever_its_size():
    publish('a decision: if: "customer.creditLimit > 1", then: b', "b: setField: status, value: issued")

    def queries(amount):
        for _ in range(amount):
            flows.start("Flow", Invoice.objects.create(customer=Customer.objects.create()))
        with CaptureQueriesContext(connection) as captured:
            advance()
        return len([query for query in captured if "clock_timestamp" not in query["sql"]])

    assert queries(2) == queries(30)


def test_the_records_save_writes_only_what_the_delegate_changed(invoice, delegate):
    def work(step):
        Invoice.objects.update(note="theirs", status="paid")
        step.record.reference = "mine"
        step.record.extra["edited"] = True
        step.record.save()
        step.update(reminders=F("reminders") + 1)
        step.record.number = "never saved"
        assert (step.record.reminders, step.fields) == (1, {"region": "eu"})

    delegate("work", work)
    run(invoice, "work: delegate: work, fields: {region: eu}")
    stored = fresh(invoice)
    assert (stored.note, stored.status, stored.reference, stored.number) == ("theirs", "paid", "mine", "A-1")
    assert (stored.extra, stored.reminders) == ({"edited": True}, 1)


def test_a_delegates_status_update_passes_the_gates(delegate):
    delegate("work", lambda step: step.update(status="approved"))
    run(Invoice.objects.create(total=0), "work: delegate: work, onError: end")
    assert (Incident.objects.get().code, Invoice.objects.get().status) == (Code.GATE_REFUSED, "draft")


def test_a_process_needs_no_record(delegate):
    calls = delegate("work")
    assert run(None, "work:", head="description: no record").state == "completed"
    assert calls[0].record is None


SECRET = "record: Invoice\nvars: [{name: token, clearAfter: use}, {name: plain}]"


def test_a_secret_is_kept_while_stalled_never_shown_and_erased_after_its_step(invoice, delegate, caplog):
    caplog.set_level(logging.DEBUG, "flows")
    secret = "s3cr3t/key"
    delegate("make", lambda step: step.vars.update(token=secret, plain=[1]))

    def use(step):
        if step.attempt == 1:
            raise flows.PermanentError(f"{step.vars['token']} is bad, as is ?t=s3cr3t%2Fkey")

    calls = delegate("use", use)
    steps = (
        "make: delegate: make, produces: [token, plain]",
        "use: delegate: use, uses: [token]",
        "rest wait: after: P1D",
    )
    instance = run(invoice, *steps, head=SECRET)
    assert instance.visible_vars == {"token": "********", "plain": [1]}
    assert Incident.objects.get().message == "PermanentError: ******** is bad, as is ?t=********"
    assert "s3cr3t" not in str([*Incident.objects.values(), *HistoryEntry.objects.values(), *Token.objects.values()])
    assert "s3cr3t" not in caplog.text
    flows.retry(instance)
    advance()
    assert calls[1].vars == {"token": secret}
    assert fresh(instance).vars == {"plain": [1]}


def test_a_secret_is_erased_when_the_instance_is_cancelled(invoice):
    publish("use: delegate: noop, uses: [token]", head=SECRET)
    instance = flows.start("Flow", invoice, vars={"token": "x", "plain": 1})
    flows.cancel(instance)
    assert fresh(instance).vars == {"plain": 1}


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"other": 1}, "declares no var 'other'"),
        ({"plain": "x" * 300_000}, "at most 256 KB"),
        ({"plain": "é" * 200_000}, "at most 256 KB"),
        ({"plain": Decimal(1)}, "holds a Decimal"),
        ({"plain": float("nan")}, "holds nan"),
        ({"plain": "\0"}, "NUL"),
        ({"plain": "\ud800"}, "not Unicode"),
        ({"plain": {1: 2}}, "key that is not text"),
        ({"plain": nested(10_000)}, "levels deep"),
        ([1], "must be a mapping"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_vars_are_refused_and_nothing_is_stored(invoice, given, cause):
    publish("use: delegate: noop, uses: [token]", head=SECRET)
    with pytest.raises(errorcodes.EngineError, match=cause) as refusal:
        flows.start("Flow", invoice, vars=given)
    assert refusal.value.code == Code.INVALID_INPUT
    assert not ProcessInstance.objects.exists()


def test_a_delegates_bad_var_is_its_last_failure(invoice, delegate):
    calls = delegate("use", lambda step: step.vars.update(plain=object()))
    run(invoice, "use:", head=SECRET)
    assert (Incident.objects.open().get().code, len(calls)) == (Code.INVALID_INPUT, 1)


def test_a_secret_of_several_lines_is_in_no_traceback_or_repr(invoice, delegate):
    def use(step):
        raise ExceptionGroup("both", [OSError(f"Bad key {step.vars['token']}"), OSError()])

    calls = delegate("use", use)
    publish("use: delegate: use, onError: end", head=SECRET)
    flows.start("Flow", invoice, vars={"token": "-----BEGIN-----\nMIIEvQ\n-----END-----"})
    advance()
    assert "Bad key" in Incident.objects.get().traceback
    assert "MIIEvQ" not in Incident.objects.get().traceback + repr(calls[0])
