import os
import time

import flows
from tests.shop.models import Invoice, LedgerEntry


@flows.delegate
def book(step):
    """Reads, takes its time and writes. Each step's first attempt for an urgent invoice fails after the write."""
    number = Invoice.objects.using(step.record._state.db).get(pk=step.record.pk).number
    time.sleep(step.fields.get("seconds", 0))
    LedgerEntry.objects.create(name=f"{step.name} {number}", key=str(os.getpid()))
    if step.record.urgent and step.attempt == 1:
        raise ConnectionError("The ledger is busy.")
