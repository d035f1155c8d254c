"""`loaddata` starts nothing, and a dump taken mid-run goes on where it was."""

from datetime import timedelta

import pytest
from django.contrib.auth.models import Group, User
from django.core import serializers
from django.core.management import call_command

import flows
from flows.models import Incident, ProcessInstance, UserTask
from flows.testing import advance, failing, path_of
from tests.shop.models import Invoice, Payment
from tests.support import fresh, publish


def test_loaddata_starts_wakes_and_aborts_nothing(invoice, tmp_path):
    for event in ("onCreate", "onUpdate", "onTransition"):
        publish("mark: setField: note, value: started", name=event, head=f"trigger: {{{event}: Invoice}}")
    publish("paid wait: onCreate: Payment, via: invoice", head="record: Invoice\nabortOn: {status: [void]}")
    waiting = flows.start("Flow", invoice)
    advance()
    invoice.status = "issued"
    rows = [invoice, Invoice(pk=invoice.pk + 1, updated_at=invoice.updated_at), Payment(pk=1, invoice=invoice)]
    fixture = tmp_path / "rows.json"
    fixture.write_text(serializers.serialize("json", rows))

    call_command("loaddata", fixture, verbosity=0)
    advance()

    assert list(Invoice.objects.order_by("pk").values_list("status", "note")) == [("issued", ""), ("draft", "")]
    assert list(ProcessInstance.objects.values_list("pk", "activity")) == [(waiting.pk, "waiting")]


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("name", ["dump.json", "dump.xml"])
def test_a_dump_taken_mid_run_goes_on_in_an_empty_database(name, delegate, tmp_path):
    clerk = User.objects.create(username="clerk")
    clerk.groups.add(Group.objects.create(name="clerks"))
    calls = {step: delegate(step) for step in ("reserve", "release", "charge", "ship")}
    publish(
        "reserve: delegate: reserve, undo: release",
        "all parallel: branches: [charge, ship, check, rest], next: giveBack",
        "charge: delegate: charge, retry: {count: 1, every: PT1H}",
        "ship: delegate: ship",
        "check userTask: assignee: clerks",
        "rest wait: after: PT2H",
        "giveBack: compensate: true",
        head="trigger: {onUpdate: Invoice}",
    )
    invoice = Invoice.objects.create()
    invoice.save()
    with failing("charge"), failing("ship", error=flows.PermanentError("Closed.")):
        advance()

    call_command("dumpdata", "--all", output=tmp_path / name, format=name[5:])
    call_command("flush", interactive=False, inhibit_post_migrate=True)
    assert not ProcessInstance.objects.exists()
    call_command("loaddata", tmp_path / name, verbosity=0)

    fresh(invoice).save()
    instance = ProcessInstance.objects.get()
    flows.retry(Incident.objects.open().get())
    flows.complete_task(UserTask.objects.get(), clerk)
    advance(timedelta(minutes=50))
    assert path_of(instance) == ["reserve", "check", "ship"]
    advance(timedelta(hours=2))
    assert fresh(instance).state == "completed"
    assert {step: [call.attempt for call in made] for step, made in calls.items()} == {
        "reserve": [1],
        "charge": [2],
        "ship": [2],
        "release": [1],
    }
    assert calls["release"][0].undoes == calls["reserve"][0].idempotency_key
    assert flows.start("Flow", invoice).pk > instance.pk
