import pytest
from auditlog.context import set_actor
from auditlog.models import LogEntry
from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from oscar.test.factories import create_order

import flows
from errorcodes import Code
from flows.registry import registry
from tests.neighbours.yard.models import (
    Audited,
    Chronicled,
    Defaulted,
    Hooked,
    Machine,
    Tracked,
    Truck,
    Vehicle,
    announced,
)
from tests.newcomer.pages import blocks
from tests.records import support
from tests.support import fresh, publish

pytestmark = pytest.mark.django_db

OPEN = "open: setField: status, value: open"
each_way_to_open = pytest.mark.parametrize("step", [OPEN, "update:", "save:"])


@pytest.fixture(autouse=True)
def _delegates(delegate):
    delegate("update", lambda step: step.update(status="open"))
    delegate("save", lambda step: [setattr(step.record, "status", "open"), step.record.save()])


def run(record, *steps, over=None):
    announced.clear()
    return support.run(record, *steps, head=f"record: {(over or type(record))._meta.label}")


def fix_a_typo(record):
    announced.clear()
    record.note = "fixed"
    record.save()


@each_way_to_open
def test_simple_history_has_the_flows_change_apart_from_the_next_persons(step):
    held = Chronicled.objects.create()
    run(held, step)
    held._history_user = clerk = User.objects.create(username="clerk")
    fix_a_typo(held)
    typo, flow, creation = held.history.all()
    assert (flow.diff_against(creation).changed_fields, flow.history_user) == (["status"], None)
    assert (typo.diff_against(flow).changed_fields, typo.history_user) == (["note"], clerk)


@each_way_to_open
def test_auditlog_has_the_flows_change_apart_from_the_next_persons(step):
    held = Audited.objects.create()
    run(held, step)
    with set_actor(clerk := User.objects.create(username="clerk")):
        fix_a_typo(held)
    entries = LogEntry.objects.get_for_object(held).filter(action=LogEntry.Action.UPDATE).order_by("pk")
    expected = [({"status": ["new", "open"]}, None), ({"note": ["", "fixed"]}, clerk)]
    assert [(entry.changes, entry.actor) for entry in entries] == expected


@pytest.mark.parametrize("step", ["pay: setField: status, value: Paid", "pay:"])
def test_an_oscar_orders_lines_follow_its_status(delegate, step):
    delegate("pay", lambda step: step.update(status="Paid"))
    order = create_order(status="Pending")
    order.lines.update(status="Pending")
    assert run(order, step).state == "completed"
    order.guest_email = "late@acme.example"
    order.save()
    assert (fresh(order).status, order.lines.get().status) == ("Paid", "Paid")
    assert list(order.status_changes.values_list("old_status", "new_status")) == [("Pending", "Paid")]


def test_oscars_pipeline_refuses_as_a_gate_does():
    order = create_order(status="Pending")
    incident = run(order, "ship: setField: status, value: Shipped").incidents.get()
    assert "'Shipped' is not a valid status" in incident.message
    assert (incident.code, fresh(order).status) == (Code.GATE_REFUSED, "Pending")


@pytest.mark.parametrize("model", [Tracked, Hooked])
@each_way_to_open
def test_a_tracker_sees_each_change_once_and_none_in_a_stale_copy(model, step):
    held = fresh(model.objects.create())
    run(held, step, "note: setField: note, value: a", "idle: delegate: save")
    assert announced == [("status", "open"), ("note", "a")]
    fix_a_typo(held)
    assert (announced, fresh(held).status) == ([("note", "fixed")], "open")


def test_model_utils_stamps_are_set_by_the_flow_and_kept_by_a_stale_copy():
    held = fresh(Tracked.objects.create())
    run(held, OPEN)
    moved = fresh(held)
    assert moved.modified > held.modified and moved.status_changed > held.status_changed
    fix_a_typo(held)
    assert fresh(held).status_changed == moved.status_changed


@pytest.mark.parametrize("step", [OPEN, "update:"])
def test_a_protected_state_machine_moves_by_its_transition_and_its_stale_copy_saves(step):
    held = fresh(Machine.objects.create())
    assert run(held, step, "again: setField: status, value: open").state == "completed"
    held.save()
    assert (held.status, held.tracker.changed()) == ("open", {})
    assert (fresh(held).status, fresh(held).note) == ("open", "opened")


def test_a_transition_that_is_not_allowed_refuses_as_a_gate_does():
    assert run(Machine.objects.create(), "a: setField: status, value: closed").incidents.get().code == Code.GATE_REFUSED


def test_a_setter_for_a_protected_field_is_refused_at_publishing():
    with pytest.raises(flows.DefinitionError, match="is protected"):
        publish("a: setField: payment, value: paid", head="record: Machine")


@pytest.mark.parametrize("create", [Defaulted.objects.create, lambda: Defaulted.objects.bulk_create([Defaulted()])[0]])
def test_a_database_default_is_no_edit(create):
    held = create()
    run(held, OPEN)
    fix_a_typo(held)
    assert fresh(held).status == "open"


@pytest.mark.parametrize("note", ["", "scrapped"])
def test_a_polymorphic_record_is_its_real_class_even_where_the_manager_hides_it(delegate, note):
    @flows.gate(Truck, status="open")
    def has_a_load(truck):
        if not truck.load:
            raise ValidationError("It is empty.")

    calls = delegate("work")
    assert run(Truck.objects.create(note=note), OPEN, over=Vehicle).state == "stalled"
    run(Truck.objects.create(note=note, load=3), OPEN, "work:", over=Vehicle)
    assert (type(calls[0].record), calls[0].record.load, announced) == (Truck, 3, [("truck", "open")])


def test_the_manuals_example_of_set_status(monkeypatch):
    monkeypatch.setattr(registry, "models", {})
    order, ticket = create_order(status="Pending"), Machine.objects.create()
    (example,) = (block for block in blocks("docs/records.md") if block.language == "py")
    exec(example.text, {"flows": flows, "Order": type(order), "Ticket": Machine})
    run(order, "pay: setField: status, value: Paid")
    run(ticket, OPEN)
    registry.revision += 1
    assert (order.status_changes.get().new_status, fresh(ticket).note) == ("Paid", "opened")
