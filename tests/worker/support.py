"""Shorthand for the tests that run real workers."""

from collections import Counter

import pytest
from django.db import connection
from django_q.models import OrmQ

import flows
from flows.models import ProcessInstance
from tests.shop.models import Invoice, LedgerEntry
from tests.support import publish, wait_until
from tests.worker.troubles import trace

SHORT_LEASE = {"LEASE": "PT1S"}
#: For a busy machine. No test waits this long unless it fails.
PATIENCE = 120

on_one_database = pytest.mark.skipif(connection.vendor == "sqlite", reason="slow, so it runs on PostgreSQL only")


def publish_call(options="", delegate="act", name="Flow"):
    """One call. The invoice ends `sent`, or `failed` with the cause."""
    return publish(
        f"call: delegate: {delegate}, onError: why, {options}",
        "sent: setField: status, value: sent, next: end",
        'why: set: {status: failed, failureMessage: "{error}", failureCode: "{errorCode}"}',
        name=name,
    )


def start(*deeds, process="Flow"):
    """An invoice and its flow for each deed (see `DEEDS`; "" for none), all due together."""
    invoices = Invoice.objects.bulk_create(Invoice(reference=deed) for deed in deeds)
    flows.start_many(process, Invoice.objects.filter(pk__gte=invoices[0].pk))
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
    wait_for(lambda: not OrmQ.objects.exists())


def database_with(**options):
    """The DATABASES of a site whose connections have these options too."""
    own = {key: value for key, value in connection.settings_dict.items() if key != "TEST"}
    return {"default": own | {"OPTIONS": own["OPTIONS"] | options}}


def their_connections(state="%"):
    """How many connections other processes have to the test database."""
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
            " AND backend_type = 'client backend' AND state LIKE %s",
            [state],
        )
        return cursor.fetchone()[0]


def outcomes(invoices):
    """For each invoice: its status, its failure's code, and how many calls were made and writes committed."""
    stored = Invoice.objects.in_bulk()
    calls = Counter(call.record for call in trace.read("calls"))
    written = Counter(int(name.split()[0]) for name in LedgerEntry.objects.values_list("name", flat=True))
    return [(stored[i.pk].status, stored[i.pk].failure_code, calls[i.pk], written[i.pk]) for i in invoices]


def writes(invoice):
    """The idempotency keys of the writes that calls have committed for it."""
    return list(LedgerEntry.objects.filter(name__startswith=f"{invoice.pk} ").values_list("key", flat=True))


def history(invoice):
    return list(ProcessInstance.objects.for_record(invoice).get().history.values_list("step", "kind", "attempt"))
