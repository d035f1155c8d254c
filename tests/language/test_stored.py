"""A stored definition still loads after the code has moved on."""

from dataclasses import replace

import pytest

from flows.language import load, parse
from flows.language.graph import Defective
from flows.registry import registry
from tests.language.writing import EVERYTHING, definition, step
from tests.shop.models import Invoice


@pytest.fixture
def published():
    return parse(EVERYTHING)


def defects(process):
    return {name: node.reason for name, node in process.steps.items() if isinstance(node, Defective)}


def test_a_missing_delegate_marks_only_its_step(published, monkeypatch):
    monkeypatch.delitem(registry.delegates, "noop")
    for before, name in zip(published, ("book", "noop"), strict=True):
        after = load(before.source)
        assert list(defects(after)) == [name]
        assert "`noop`" in defects(after)[name]
        old, new = before.steps[name], after.steps[name]
        assert (new.next, new.fork, new.produces) == (old.next, old.fork, old.produces)
        assert list(new.edges()) == list(old.edges())


def test_a_missing_field_marks_the_trigger_and_the_steps_that_read_it(published):
    delivery, approval = (load(process.source.replace("number", "serial")) for process in published)
    assert "`serial`" in delivery.trigger.defect
    assert (delivery.defect, list(defects(delivery)), list(defects(approval))) == (None, ["send"], ["review", "tell"])


def test_a_missing_choice(published, monkeypatch):
    status = Invoice._meta.get_field("status")
    monkeypatch.setattr(status, "choices", [pair for pair in status.choices if pair[0] not in ("issued", "void")])
    delivery = load(published[0].source)
    assert "`issued`" in defects(delivery)["issue"]
    assert "`VOID`" in delivery.defect


def test_a_missing_model(published, monkeypatch):
    monkeypatch.delitem(registry.models, "shop.invoice")
    for process in published:
        loaded = load(process.source)
        assert "Invoice` is not a registered model" in loaded.defect
        assert list(loaded.steps) == list(process.steps)
        assert all(defects(loaded).values())
    assert load(published[0].source).trigger.defect


def test_a_missing_document_and_settings(published, monkeypatch, settings):
    monkeypatch.setitem(registry.models, "shop.invoice", replace(registry.models["shop.invoice"], document=None))
    settings.FLOWS = {}
    reason = defects(load(published[0].source))["send"]
    assert all(missing in reason for missing in ("document", "APP_URL", "BILLING_ADDRESS"))


def test_code_settings_and_lifecycles_break_no_step(settings):
    settings.DISABLE_EXCEPTION_CODE = True
    assert not defects(load(definition(step("a", "delegate: noop, catch: { 10000: end }"))))
    assert not defects(load(definition(step("a", "setField: status, value: gone"), head="record: Tenant")))
