"""An audit that finds nothing is worth something only if it would have found a fault."""

from datetime import timedelta

import pytest

from flows.models import HistoryEntry, ProcessInstance
from flows.testing import advance
from tests.chaos import workload
from tests.chaos.audit import Audit
from tests.shop.models import Invoice, LedgerEntry
from tests.worker.troubles import delegates, trace


def copy(row):
    row.pk = None
    row.save()


HARMS = {
    "writes: [(": lambda: copy(LedgerEntry.objects.first()),
    "writes": lambda: LedgerEntry.objects.first().delete(),
    "instances": lambda: ProcessInstance.objects.all().delete(),
    "state and status": lambda: ProcessInstance.objects.update(state="running"),
    "steps left": lambda: copy(HistoryEntry.objects.filter(step="sent").first()),
    "idempotency keys": lambda: trace.note("calls", record=Invoice.objects.get().pk, step="book", key="new", attempt=1),
    "the edit": lambda: trace.note("edits", record=Invoice.objects.get().pk),
}


@pytest.mark.parametrize("harm", HARMS)
def test_the_audit_finds(db, settings, tmp_path, harm):
    settings.TRACE = str(tmp_path)
    delegates.register()
    workload.publish_process()
    workload.invoice_number(0).save()
    advance(timedelta(seconds=1))
    # Skipping time has moved the history back, but not the trace.
    HistoryEntry.objects.update(at=Invoice.objects.get().updated_at + timedelta(minutes=1))
    assert list(Audit(1).findings()) == []
    HARMS[harm]()
    assert any(harm in finding for finding in Audit(1).findings())
