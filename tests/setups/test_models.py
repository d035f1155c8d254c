"""Proxies, children and managers that hide rows."""

import pytest

import flows
from flows.models import ProcessInstance
from flows.testing import advance
from tests.shop.models import Account, CreditNote, Invoice, InvoiceProxy
from tests.support import fresh, publish

pytestmark = pytest.mark.django_db
family = pytest.mark.parametrize("model", [InvoiceProxy, CreditNote])


@family
def test_a_relative_starts_its_parents_process_once_and_its_stale_copy_undoes_nothing(model):
    publish("issue: setField: status, value: issued", head="trigger: {onUpdate: Invoice}")
    stale = model.objects.create()
    stale.save()
    Invoice.objects.get().save()
    advance()
    stale.note = "edited"
    stale.save()
    assert (fresh(stale).status, fresh(stale).note) == ("issued", "edited")
    assert ProcessInstance.objects.for_record(stale).get().state == "completed"


@family
@pytest.mark.parametrize("ending", ["void", "delete", "delete_many"])
def test_a_relative_aborts_its_parents_process(model, ending):
    publish("rest wait: after: P1D", head="trigger: {onCreate: Invoice}\nabortOn: {status: [void]}")
    row = model.objects.create()
    advance()
    row.status = "void"
    {"void": row.save, "delete": row.delete, "delete_many": model.objects.all().delete}[ending]()
    assert ProcessInstance.objects.get().state == "cancelled"


@family
def test_relatives_are_started_by_hand(model):
    publish("issue: setField: status, value: issued")
    rows, other = [model.objects.create() for _ in range(3)], Invoice.objects.create()
    flows.start("Flow", rows[0])
    assert flows.start_many("Flow", model.objects.filter(pk__in=[row.pk for row in rows[1:]])) == 2
    advance()
    assert [fresh(row).status for row in (*rows, other)] == ["issued", "issued", "issued", "draft"]


def test_a_row_that_the_default_manager_hides_runs_to_its_end(delegate):
    def rename(step):
        step.update(status="named")
        step.record.name = "Hidden Ltd"
        step.record.save()

    delegate("rename", rename)
    publish(
        "hide: setField: hidden, value: true",
        "rename: delegate: rename",
        "named decision: if: \"status == 'named'\", then: close, else: end",
        "close: setField: status, value: closed",
        head="trigger: {onCreate: Account}",
    )
    accounts = [Account.objects.create(code="shown"), Account.objects.create(code="hidden", hidden=True)]
    advance()
    assert not Account.objects.exists()
    for account in accounts:
        instance = ProcessInstance.objects.for_record(account).get()
        assert (instance.state, instance.record.name, instance.record.status) == ("completed", "Hidden Ltd", "closed")
        account.save()
        assert fresh(account).status == "closed"
    assert ProcessInstance.objects.count() == 2
