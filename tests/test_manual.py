"""Runs the manual's examples, page by page and in order, with the tests' shop standing in for `billing`."""

import sys
import unittest
from types import SimpleNamespace

import pytest
from django.db import transaction

import flows
from flows.models import ProcessInstance
from flows.registry import registry
from flows.testing import advance
from tests.newcomer.pages import blocks
from tests.shop import models
from tests.support import fresh, publish

pytestmark = pytest.mark.django_db


class Partner:
    reply = SimpleNamespace(declined=False, id="R1", token="t")

    def register(self, number, region, key):
        return self.reply

    async def look_up(self, number):
        return SimpleNamespace(id=f"found {number}")


@pytest.fixture
def run_page(monkeypatch):
    monkeypatch.setitem(sys.modules, "billing", SimpleNamespace(partner=Partner()))
    monkeypatch.setitem(sys.modules, "billing.models", models)
    monkeypatch.setattr(registry, "models", dict(registry.models))

    def run(page, **given):
        """`given` are the names that the page's examples use without importing them."""
        names = {"__name__": page, **given}
        examples = [block for block in blocks(f"docs/{page}") if block.language in ("python", "yaml")]
        assert examples
        for example in examples:
            if example.language == "yaml":
                flows.publish(example.text)
            else:
                exec(compile(example.text, page, "exec"), names)
        return names

    return run


def test_records(run_page):
    run_page("records.md")
    publish("issue: setField: status, value: issued")
    instance = flows.start("Flow", models.Invoice.objects.create())
    advance()
    assert "needs a customer" in instance.incidents.get().message


def test_turns(run_page):
    run_page("turns.md")
    assert sorted(ProcessInstance.objects.filter(process="Refund").values_list("priority", flat=True)) == [-1, 10]


def test_forms(run_page, invoice):
    names, given = run_page("forms.md"), {"number": "B-2", "status": "paid"}
    serializer = names["InvoiceSerializer"](invoice, given)
    assert serializer.is_valid() and serializer.validated_data == {"number": "B-2"}
    assert names["InvoiceForm"](given, instance=invoice).save().status == "draft"


def test_delegates(run_page):
    run_page("delegates.md")
    invoice = models.Invoice.objects.create(number="7", reminders=3)
    advance()
    assert (fresh(invoice).reference, ProcessInstance.objects.get().vars) == ("R1", {"token": "t"})
    publish("flag_old_invoices:", "fetch_reference:")
    flows.start("Flow", invoice)
    advance()
    assert (fresh(invoice).urgent, fresh(invoice).reference) == (True, "found 7")


def test_python(run_page):
    run_page("python.md")
    assert ProcessInstance.objects.live().count() == 2


def test_messages(run_page, delegate, invoice):
    delegate("charge_card", lambda step: step.vars.update(paymentId="p1"))
    run_page("messages.md")["on_webhook"]({"id": "evt", "payment": "p1", "status": "paid"})
    flows.start("Checkout", invoice)
    flows.send("disputed", invoice.number)
    advance()
    assert (fresh(invoice).status, fresh(invoice).urgent) == ("paid", True)


def test_outages(run_page, delegate):
    delegate("upload")
    run_page("outages.md")
    assert ProcessInstance.objects.get().definition.version == 2


def test_limits(run_page, delegate, settings):
    calls = delegate("charge")
    settings.FLOWS = settings.FLOWS | {"LIMITS": {"psp": {"rate": 5}, "crm": {"atOnce": 1}}}
    settings.FLOWS = settings.FLOWS | run_page("limits.md")["FLOWS"]
    for _ in range(6):
        flows.start("Collect", models.Invoice.objects.create())
    advance()
    assert len(calls) == 5


def test_testing(run_page, mailoutbox):
    case = run_page("testing.md")["DeliveryTests"]
    names = unittest.defaultTestLoader.getTestCaseNames(case)
    assert len(names) == 2
    for name in names:
        with transaction.atomic():
            getattr(case(name), name)()
            transaction.set_rollback(True)
