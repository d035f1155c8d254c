"""One process that takes a setter, calls that are retried, a fork and a timer, and the audit of its runs."""

from django.db import router

from flows.models import Incident, ProcessInstance
from tests.setups.site.flows import book
from tests.shop.models import Invoice, LedgerEntry
from tests.support import publish, wait_until

PATIENCE = 90


def publish_billing(seconds=0):
    call = f"delegate: {book.__name__}, retry: {{count: 1, every: PT0.1S}}"
    publish(
        "issue: setField: status, value: issued",
        "both parallel: branches: [charge, rest], next: file",
        f"charge: {call}, fields: {{seconds: {seconds}}}",
        "rest wait: after: PT0.2S",
        f"file: {call}",
        "close: set: {status: sent, sentAt: '{now}'}",
        head="trigger: {onCreate: Invoice}",
    )


def order(client, numbers):
    """Make invoices over HTTP, every third one urgent, and return their keys."""
    forms = [{"number": number} | ({} if number % 3 else {"urgent": "on"}) for number in numbers]
    return [int(client.post("/invoices/", data=form).raise_for_status().text) for form in forms]


def audit(count):
    """Wait for the flows of the invoices numbered from 0. Each must have ended, and made each write once."""
    wait_until(lambda: not ProcessInstance.objects.filter(state="running").exists(), PATIENCE)
    assert list(Incident.objects.values_list("step", "message")) == []
    assert list(ProcessInstance.objects.values_list("state", flat=True)) == ["completed"] * count
    primary = router.db_for_write(Invoice)
    assert list(Invoice.objects.using(primary).values_list("status", flat=True)) == ["sent"] * count
    expected = [f"{step} {number}" for step in ("charge", "file") for number in range(count)]
    assert sorted(LedgerEntry.objects.using(primary).values_list("name", flat=True)) == sorted(expected)
