"""The process that runs in the storm, and the site that saves its records."""

import time

from django.db import Error as DatabaseError
from django.db import connection

from tests.shop.models import Invoice
from tests.support import publish
from tests.worker.troubles import trace

RETRIES = 3
RETRY_SECONDS = 1
TIME_LIMIT = 3


def publish_process():
    # One call in each branch, and a last one that does the invoice's deed. Urgent invoices have no error route.
    policy = f"delegate: act, timeLimit: PT{TIME_LIMIT}S, retry: {{count: {RETRIES}, every: PT{RETRY_SECONDS}S}}"
    publish(
        "issue: setField: status, value: issued",
        "both parallel: branches: [book, rest], next: which",
        f"book: {policy}, fields: {{calm: true}}",
        "rest wait: after: PT0.5S, next: file",
        f"file: {policy}, fields: {{calm: true}}",
        'which decision: if: "urgent == true", then: insist, else: send',
        f"insist: {policy}, next: sent",
        f"send: {policy}, onError: why",
        "sent: setField: status, value: sent, next: end",
        'why: set: {status: failed, failureMessage: "{error}", failureCode: "{errorCode}"}',
        name="Storm",
        head="trigger: {onCreate: Invoice}",
    )


def invoice_number(number):
    """Most invoices go straight through."""
    rare = {60: "die", 75: "hang", 210: "hang in a query", 850: "die"}.get(number % 2000)
    common = {3: "fail twice", 13: "fail twice", 23: "fail", 33: "fail", 43: "dawdle"}.get(number % 50, "")
    return Invoice(number=str(number), reference=rare or common, urgent=number % 100 in (33, 50))


def save_invoices(total, per_second):
    """Carries on from what is stored, so it can be killed at any point. It edits stale copies as it goes."""
    saved = []
    while True:
        try:
            for number in range(Invoice.objects.count(), total):
                began = time.monotonic()
                saved.append(invoice_number(number))
                saved[-1].save()
                if number % 5 == 0 and len(saved) > per_second:
                    _edit(saved[-per_second])
                time.sleep(max(began + 1 / per_second - time.monotonic(), 0))
            return
        except DatabaseError as error:
            trace.note("refused saves", error=str(error))
            saved.clear()
            connection.close()
            time.sleep(0.5)


def _edit(stale):
    stale.note = "edited"
    stale.save()
    trace.note("edits", record=stale.pk)
