"""Instances that end while a real worker is in their calls."""

import flows
from flows.models import ProcessInstance, Token
from tests.servers import kill_group
from tests.support import fresh, publish
from tests.worker.support import SHORT_LEASE, history, on_one_database, start, wait_for, wait_for_call, writes
from tests.worker.troubles import trace

HEAD = "record: Invoice\nabortOn: {status: [void]}"


def void(invoice):
    invoice = fresh(invoice)
    invoice.status = "void"
    invoice.save()


def refunds():
    wait_for(lambda: not Token.objects.exists())
    return sorted((refund.record, refund.undoes, refund.unknown) for refund in trace.read("refunds"))


def test_a_charge_that_is_aborted_midway_is_refunded_and_one_with_no_undo_is_in_the_history(site):
    publish("charge: delegate: call_then_write, undo: refund", "ship: delegate: act", head=HEAD)
    publish("charge: delegate: call_then_write", name="Plain")
    invoices, (plain,) = start("hold", "hold", "hold"), start("hold", process="Plain")
    site.cluster(q={"workers": 1})
    keys = [wait_for_call(invoice).key for invoice in [*invoices, plain]][:3]
    voided, deleted, cancelled = invoices
    void(voided)
    fresh(deleted).delete()
    flows.cancel([ProcessInstance.objects.for_record(invoice).get() for invoice in (cancelled, plain)])
    trace.flag("release").touch()

    assert refunds() == [(invoice.pk, key, False) for invoice, key in zip(invoices, keys, strict=True)]
    assert [writes(invoice) for invoice in invoices] == [[key] for key in keys]
    assert history(voided) == [("", "cancelled", None), ("charge", "succeeded", 1), ("(undo)", "succeeded", 1)]
    wait_for(lambda: history(plain) == [("", "cancelled", None), ("charge", "succeeded", 1)])
    assert (writes(plain), len(trace.read("calls"))) == ([], 4)


@on_one_database
def test_an_aborted_charge_that_passes_its_time_limit_is_refunded_as_unknown(site):
    publish("charge: delegate: act, undo: refund, timeLimit: PT2S", head=HEAD)
    (invoice,) = start("hang")
    site.work()
    key = wait_for_call(invoice).key
    void(invoice)
    assert (refunds(), writes(invoice), len(trace.read("calls"))) == ([(invoice.pk, key, True)], [], 1)


@on_one_database
def test_an_aborted_charge_whose_worker_is_killed_is_refunded_as_unknown(site):
    publish("charge: delegate: act, undo: refund", head=HEAD)
    (invoice,) = start("hold")
    cluster = site.cluster(flows=SHORT_LEASE, q={"workers": 1})
    key = wait_for_call(invoice).key
    void(invoice)
    kill_group(cluster)
    site.work(flows=SHORT_LEASE)
    assert (refunds(), writes(invoice), len(trace.read("calls"))) == ([(invoice.pk, key, True)], [], 1)
