"""When a call on a real worker holds a connection, and what it may do to it."""

import threading
import time

from django.db import connection, transaction

import flows
from flows.models import HistoryEntry, ProcessInstance
from tests.shop.models import Invoice
from tests.support import elsewhere, fresh, postgres_only, publish
from tests.worker.support import (
    database_with,
    outcomes,
    publish_call,
    start,
    their_connections,
    wait_for,
    wait_for_call,
    wait_for_end,
)
from tests.worker.troubles import trace

SENT = ("sent", None, 1, 1)


def test_calls_that_have_only_read_hold_no_transaction_and_no_lock(site):
    publish_call(delegate="call_then_write")
    invoices = start(*["hold"] * 24)
    site.work()
    wait_for(lambda: len(trace.read("calls")) == 24)
    Invoice.objects.update(note="Written meanwhile.")
    if connection.vendor == "postgresql":
        wait_for(lambda: their_connections("idle in transaction") == 0)
        assert their_connections() <= 8
    trace.flag("release").touch()
    wait_for_end()
    assert outcomes(invoices) == [SENT] * 24


@postgres_only
def test_calls_that_write_and_wait_leave_others_to_read_and_report_and_waiting_fails_nobody(site):
    publish_call()
    publish_call("timeLimit: PT1S", delegate="another", name="Waits")
    publish_call(delegate="act_outside", name="Reports")
    publish_call(delegate="call_then_write", name="Reads")
    hogs = start(*["hold"] * 10)
    site.work(flows={"CONNECTIONS": 5}, DATABASES=database_with(pool={"min_size": 8}))
    wait_for(lambda: len(trace.read("calls")) == 2)
    waiting = start("", "", process="Waits")
    wait_for_end(*start("", process="Reports"), *start("fail", process="Reads"))
    time.sleep(1.5)
    assert (their_connections("idle in transaction"), their_connections() <= 5) == (2, True)
    trace.flag("release").touch()
    wait_for_end()
    assert outcomes(hogs + waiting) == [SENT] * 12


@postgres_only
def test_slow_reads_keep_no_call_from_reporting(site):
    publish_call(delegate="call_then_write")
    publish_call(delegate="act_outside", name="Reports")
    start(*["read slowly"] * 8)
    site.work()
    wait_for(lambda: their_connections("active") >= 6)
    wait_for_end(*start("", process="Reports"))
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = current_database()"
            " AND wait_event = 'PgSleep'"
        )


def test_what_a_delegate_does_to_its_connection_neither_repeats_it_nor_reaches_the_next(site):
    publish_call()
    publish_call(delegate="call_then_write", name="Late")
    deeds = ["close connections", "undo part", "read in chunks", "on commit"]
    on_postgres = ["set local path", "set local role", "set session path"] * (connection.vendor == "postgresql")
    invoices = start(*deeds, *on_postgres, "", "") + start(*deeds, process="Late")
    publish_call(delegate="act_outside", name="Outside")
    outside = start("set session path", process="Outside") if on_postgres else []
    site.work(flows={"CONCURRENCY": 1}, DEBUG=True)
    wait_for_end()
    assert outcomes(invoices) == [SENT] * len(invoices)
    assert [fresh(invoice).status for invoice in outside] == ["sent"] * len(outside)
    assert Invoice.objects.filter(note="seen").count() == 2
    wait_for(lambda: len(trace.read("commits")) == 2)
    assert ["running"] not in [commit.state for commit in trace.read("commits")]


def test_a_write_of_the_step_from_another_thread_does_not_outlive_a_failure(site):
    publish_call(delegate="act_outside", name="Outside")
    publish_call(delegate="call_then_write")
    atomic = start("update in a thread", "update in asyncio.run", "save in a thread")
    (outside,) = start("update in a thread", process="Outside")
    site.work()
    wait_for_end()
    assert [(fresh(invoice).status, fresh(invoice).note) for invoice in atomic] == [("failed", "")] * 3
    assert "another thread" in fresh(atomic[0]).failure_message
    assert fresh(outside).note == "kept"


@postgres_only
def test_a_long_call_is_made_once_on_a_server_whose_default_is_repeatable_read(site):
    publish_call()
    publish_call(delegate="call_then_write", name="Reads")
    invoices = start("hold") + start("hold", process="Reads")
    strict = database_with(options=r"-c default_transaction_isolation=repeatable\ read")
    site.work(flows={"LEASE": "PT1S"}, DATABASES=strict)
    wait_for(lambda: len(trace.read("calls")) == 2)
    time.sleep(2)
    trace.flag("release").touch()
    wait_for_end()
    assert outcomes(invoices) == [SENT] * 2


def test_a_call_that_holds_its_transaction_past_the_lease_costs_no_other_call_its_claim(site):
    publish_call()
    publish_call(delegate="call_then_write", name="Reads")
    invoices = start("hold", "hold", process="Reads")
    for _ in range(2):
        site.work(flows={"LEASE": "PT2S"})
    wait_for(lambda: len(trace.read("calls")) == 2)
    invoices += start("hold")
    wait_for_call(invoices[-1])
    time.sleep(3)
    trace.flag("release").touch()
    wait_for_end()
    assert outcomes(invoices) == [SENT] * 3


@postgres_only
def test_connections_that_the_server_has_dropped_during_a_call_cost_it_nothing(site):
    publish_call(delegate="call_then_write")
    invoices = start(*["hold"] * 10)
    site.work()
    wait_for(lambda: len(trace.read("calls")) == 10)
    with connection.cursor() as cursor:
        others = "pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
        cursor.execute(f"SELECT pg_terminate_backend(pid, 5000) FROM {others}")
    trace.flag("release").touch()
    wait_for_end()
    assert outcomes(invoices) == [SENT] * 10


@postgres_only
def test_a_cancelled_calls_secret_is_in_no_statement_that_fails(site):
    head = "record: Invoice\nvars: [{name: password, clearAfter: last}]"
    publish("call: delegate: act, produces: [password]", "last: delegate: act, uses: [password]", head=head)
    (invoice,) = start("keep a secret")
    site.work(flows={"CALL_CONTEXT": ["tests.worker.troubles.delegates.noting_failed_statements"]})
    wait_for_call(invoice)
    flows.cancel(ProcessInstance.objects.get())
    trace.flag("release").touch()
    wait_for(HistoryEntry.objects.filter(message__startswith="It ended after the instance had.").exists)
    assert trace.read("failed statements") == []
    assert "horse" not in site.log.read_text()


@postgres_only
def test_a_record_that_is_always_being_saved_still_gets_its_flow_done(site):
    publish("issued: setField: status, value: issued", "call: delegate: another", "sent: setField: status, value: sent")
    invoice, done = Invoice.objects.create(), threading.Event()

    def keep_saving():
        while not done.is_set():
            with transaction.atomic():
                fresh(invoice).save()
                time.sleep(0.05)

    savers = [threading.Thread(target=elsewhere, args=[keep_saving]) for _ in range(2)]
    for saver in savers:
        saver.start()
    try:
        flows.start("Flow", invoice)
        site.work()
        wait_for_end()
    finally:
        done.set()
        for saver in savers:
            saver.join()
    assert outcomes([invoice]) == [SENT]
