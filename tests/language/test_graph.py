"""What a valid definition becomes."""

import subprocess
import sys
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from django.db.models import IntegerChoices
from jsonschema import Draft202012Validator
from ruamel.yaml import YAML

from flows.language import graph, json_schema, parse, unguarded_calls
from flows.language.graph import Computed, Edge, FieldValue, Link, RowReference, SettingValue, VarValue
from tests.language.writing import EVERYTHING, definition, process, step
from tests.shop.models import Customer, Invoice, Order, Payment, Recipient

invoice = Invoice._meta.get_field


def test_a_process_with_calls():
    delivery = parse(EVERYTHING)[0]
    assert (delivery.record.model, delivery.refuses_delete, delivery.secrets) == (Invoice, True, ["token"])
    assert (delivery.trigger.business_key, delivery.trigger.timestamp_key) == (invoice("number"), True)
    assert delivery.abort_on == graph.AbortOn(statuses=("void",), then="cleanup")
    assert [node.next for node in delivery.steps.values()] == ["book", "send", "sent", None, "undo", None, None]
    book, send, cleanup = (delivery.steps[name] for name in ("book", "send", "cleanup"))
    assert (book.fields, book.produces, book.uses) == ({"rate": 1.5}, {"token"}, None)
    assert book.failure == graph.FailurePolicy(catch={"No": None, 20001: "undo"}, undo="noop")
    retry = send.failure.retry
    assert (retry.count, retry.every.seconds, retry.backoff, retry.max_every.seconds) == (3, 30, 2, 300)
    assert (send.failure.on_error, send.failure.time_limit.seconds, send.failure.breaker) == ("explain", 0.5, "mail")
    email, name = (FieldValue(path=(invoice("customer"), Customer._meta.get_field(f))) for f in ("email", "name"))
    assert send.to == (email, "a@shop.example, b@shop.example", SettingValue("BILLING_ADDRESS"))
    assert send.body == ("Dear ", name, ", {", VarValue("score"), "} ", Link.RECORD)
    assert cleanup.setter.hop == invoice("order")
    assert cleanup.setter.values == {Order._meta.get_field("stage"): RowReference("Gone")}
    assert unguarded_calls(delivery) == [book]


def test_a_process_with_people_and_branches():
    approval = parse(EVERYTHING)[1]
    steps = approval.steps
    assert approval.trigger is None
    assert [name for name in steps if steps[name].fork == "fork"] == ["review", "approved", "export", "noop", "paid"]
    assert list(steps["review"].edges()) == [Edge("next", "approved"), Edge("timeout", "noop"), Edge("expire", None)]
    assert (steps["approved"].then, steps["approved"].next, steps["export"].next) == ("export", None, None)
    assert (steps["review"].separate_from, steps["sign"].separate_from) == ({"sign"}, set())
    assert steps["review"].form.editable == (invoice("note"),)
    assert (steps["sign"].group, steps["sign"].assignee) == ("directors", None)
    assert steps["paid"].via == Payment._meta.get_field("invoice")
    assert steps["tell"].for_each.model is Recipient
    assert steps["tell"].subject == (FieldValue(path=(invoice("number"),), of_record=True),)
    assert [call.name for call in unguarded_calls(approval)] == ["export", "noop"]


def test_forks_nest():
    steps = process(
        step("outer", "branches: [inner, c], next: end", "parallel"),
        step("inner", "branches: [a, b]", "parallel"),
        *(step(name, "delegate: noop") for name in "abc"),
    ).steps
    assert [node.fork for node in steps.values()] == [None, "outer", "inner", "inner", "outer"]
    assert {node.next for node in steps.values()} == {None}


def test_loops_through_a_call_or_a_timer_are_fine():
    steps = process(
        step("a", "assignee: clerks, timeout: { after: P1D, then: a }", "userTask"),
        step("b", "if: urgent, then: a", "decision"),
    ).steps
    assert (steps["a"].timeout.then, steps["b"].then) == ("a", "a")


@pytest.mark.parametrize(
    ("name", "literal", "value"),
    [
        ("Status", "SENT", "sent"),
        ("status", "sent TO customer", "sent"),
        ("reference", "007", "007"),
        ("reference", "1.10", "1.10"),
        ("reference", "no", "no"),
        ("reference", "2030-01-31", "2030-01-31"),
        ("reference", r'"\ud83d\ude00"', "😀"),
        ("total", "0.1", Decimal("0.1")),
        ("reminders", "010", 10),
        ("urgent", "false", False),
        ("dueDate", "2030-01-31", date(2030, 1, 31)),
        ("sent_at", "2030-01-31T12:00", datetime(2030, 1, 31, 11, tzinfo=UTC)),
        ("sentAt", '"{now}"', Computed.NOW),
        ("customer", "7", RowReference(7)),
        ("customer", "007", RowReference("007")),
        ("customer", "null", None),
        ("note", "null", ""),
        ("extra", "1.5", 1.5),
    ],
)
def test_a_literal_takes_the_type_of_its_field(name, literal, value):
    [stored] = process(step("a", f"set: {{ {name}: {literal} }}")).steps["a"].setter.values.values()
    assert (stored, type(stored)) == (value, type(value))


def test_a_choice_is_found_by_its_enum_name(monkeypatch):
    class Level(IntegerChoices):
        TOP = 3, "Highest"

    monkeypatch.setattr(Invoice, "Level", Level, raising=False)
    monkeypatch.setattr(invoice("reminders"), "choices", Level)
    assert process(step("a", "setField: reminders, value: top")).steps["a"].setter.values == {invoice("reminders"): 3}


def test_a_thousand_steps():
    steps = process(*(step(f"s{index}", "setField: note, value: x") for index in range(1000))).steps
    assert (steps["s998"].next, steps["s999"].next) == ("s999", None)


def test_the_json_schema_knows_each_kind_of_step():
    Draft202012Validator.check_schema(json_schema())
    validator, yaml = Draft202012Validator(json_schema()), YAML(typ="safe")
    validator.validate(yaml.load(EVERYTHING.replace("20001", "'20001'")))
    assert not validator.is_valid(yaml.load(definition(step("a", "after: P1D, onError: end", "wait"))))


def test_the_parsers_stay_out_of_start_up():
    script = "import sys, flows.language.graph; print(sorted({'pydantic', 'lark', 'ruamel.yaml'} & sys.modules.keys()))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
