"""Shorthand for the tests that run real workers."""

import pytest
from django.db import connection

import flows
from flows.models import Place, ProcessInstance
from tests.shop.models import Invoice, LedgerEntry
from tests.support import publish, wait_until
from tests.worker.troubles import trace

SHORT_LEASE = {"LEASE": "PT1S"}
#: For a busy machine. No test waits this long unless it fails.
PATIENCE = 120

on_one_database = pytest.mark.skipif(connection.vendor == "sqlite", reason="slow, so it runs on PostgreSQL only")


def publish_call(options="", delegate="act"):
    """One call. The invoice ends `sent`, or `failed` with the cause."""
    return publish(
        f"call: delegate: {delegate}, onError: why, {options}",
        "sent: setField: status, value: sent, next: end",
        'why: set: {status: failed, failureMessage: "{error}", failureCode: "{errorCode}"}',
    )


def start(*deeds):
    """An invoice and its flow for each deed (see `DEEDS`; "" for none), all due together."""
    invoices = Invoice.objects.bulk_create(Invoice(reference=deed) for deed in deeds)
    flows.start_many("Flow", Invoice.objects.filter(pk__gte=invoices[0].pk))
    return invoices


def wait_for(condition):
    return wait_until(condition, PATIENCE)


def wait_for_call(invoice):
    return wait_for(lambda: trace.read("calls", record=invoice.pk))[0]


def wait_for_end(*invoices):
    """Of the flows of these invoices, or of all flows."""
    live = ProcessInstance.objects.live()
    awaited = live.filter(record_key__in=[invoice.pk for invoice in invoices]) if invoices else live
    wait_for(lambda: not awaited.exists())


def wait_for_idle():
    wait_for(lambda: not Place.objects.exists())


def writes(invoice):
    """The idempotency keys of the writes that calls have committed for it."""
    return list(LedgerEntry.objects.filter(name__startswith=f"{invoice.pk} ").values_list("key", flat=True))


def history(invoice):
    return list(ProcessInstance.objects.for_record(invoice).get().history.values_list("step", "kind", "attempt"))
