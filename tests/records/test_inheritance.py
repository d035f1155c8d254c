"""A row answers to its own class's rules and triggers, through whichever class it is written."""

import pytest
from django.core.exceptions import ValidationError

import flows
from flows.models import ProcessInstance
from flows.testing import advance
from tests.records.support import run, started
from tests.shop.models import CreditNote, Invoice
from tests.support import fresh, publish

pytestmark = pytest.mark.django_db

ISSUES = ["a: setField: status, value: issued", "update:", "save:"]


@pytest.fixture(autouse=True)
def _delegates(delegate):
    delegate("update", lambda step: step.update(status="issued"))
    delegate("save", lambda step: [setattr(step.record, "status", "issued"), step.record.save()])


@pytest.mark.parametrize("step", ISSUES)
def test_a_childs_gate_and_trigger_hold_in_a_process_over_its_parent(step):
    @flows.gate(CreditNote, status="issued")
    def needs_a_reason(note):
        if not note.reason:
            raise ValidationError("Give a reason.")

    publish("noop:", name="Child", head="trigger: {onTransition: CreditNote, when: \"reason == 'damage'\"}")
    publish("noop:", name="Parent", head="trigger: {onTransition: Invoice}")
    rows = CreditNote.objects.create(), CreditNote.objects.create(reason="damage"), Invoice.objects.create()
    assert [run(row, step).state for row in rows] == ["stalled", "completed", "completed"]
    assert (started("Child"), started("Parent")) == (1, 2)


@pytest.mark.parametrize("step", ISSUES)
def test_a_childs_lifecycle_holds_in_a_process_over_its_parent(step):
    flows.register(CreditNote, lifecycle={"draft": ["void"]})
    assert [run(model.objects.create(), step).state for model in (CreditNote, Invoice)] == ["stalled", "completed"]


def test_a_childs_set_status_makes_the_change_in_a_process_over_its_parent():
    flows.register(CreditNote, set_status=lambda note, status: vars(note).update(status=status, reason="moved"))
    note = CreditNote.objects.create()
    run(note, "n: setField: note, value: x", ISSUES[0])
    assert (fresh(note).status, fresh(note).reason, fresh(note).note) == ("issued", "moved", "x")


@pytest.mark.parametrize("event", ["onCreate", "onUpdate", "onDelete"])
def test_a_trigger_may_name_a_child_that_is_not_registered_itself(event):
    publish("noop:", head=f"trigger: {{{event}: CreditNote}}")
    note = CreditNote.objects.create()
    Invoice.objects.create()
    for row in Invoice.objects.all():
        row.save()
        row.delete()
    assert list(ProcessInstance.objects.values_list("record_model", "record_key")) == [
        ("shop.creditnote", str(note.pk))
    ]


def test_a_child_made_for_an_existing_row_is_new_only_as_a_child(invoice):
    publish("noop:", name="Child", head="trigger: {onCreate: CreditNote}")
    publish("noop:", name="Parent", head="trigger: {onCreate: Invoice}")
    CreditNote(invoice_ptr=invoice).save()
    assert (started("Child"), started("Parent")) == (1, 0)


def test_processes_over_a_parent_and_its_child_see_each_others_writes_in_one_batch():
    # In a first batch, processes take their turns by name.
    note = CreditNote.objects.create()
    publish(ISSUES[0], name="Parent")
    decide = 'a decision: if: "status == issued", then: b, else: end'
    publish(decide, "b: setField: reason, value: seen", name="Reader", head="record: CreditNote")
    flows.start("Parent", note)
    flows.start("Reader", note)
    advance()
    assert fresh(note).reason == "seen"
