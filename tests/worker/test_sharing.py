"""How work reaches real workers, and how they share it."""

import signal
import time
from itertools import pairwise

import pytest
from django_q.models import OrmQ

import flows
from flows.models import ProcessInstance, Token
from tests.servers import MailServer
from tests.shop.models import Invoice
from tests.support import fresh, postgres_only, publish
from tests.worker.support import (
    on_one_database,
    publish_call,
    start,
    wait_for,
    wait_for_call,
    wait_for_end,
    wait_for_idle,
    writes,
)
from tests.worker.troubles import trace


def test_a_send_outlasts_a_mail_server_that_blinks_and_says_why_when_it_stays_down(site, invoice):
    publish(
        "issue: setField: status, value: issued",
        "tell: notify: {to: customer.email, subject: Invoice, body: Enclosed},"
        " retry: {count: 2, every: PT1S}, onError: why",
        "sent: setField: status, value: sent, next: end",
        'why: set: {status: failed, failureMessage: "{error}"}',
    )
    with MailServer().running() as mail:
        mail.refusals = 1
        site.cluster(**mail.settings)
        flows.start("Flow", invoice)
        wait_for_end()
    assert fresh(invoice).status == "sent"
    (message,) = mail.messages
    assert [offered["Message-ID"] for offered in mail.offered] == [message["Message-ID"]] * 2

    unlucky = Invoice.objects.create(customer=invoice.customer)
    instance = flows.start("Flow", unlucky)
    wait_for_end()
    assert fresh(unlucky).status == "failed"
    assert fresh(unlucky).failure_message.startswith("ConnectionRefusedError")
    failures = instance.history.filter(kind="failed")
    assert [later.at.timestamp() - earlier.at.timestamp() >= 1 for earlier, later in pairwise(failures)] == [True] * 2


def test_ten_thousand_starts_are_not_ten_thousand_messages(site):
    publish("call: delegate: act", head="trigger: {onCreate: Invoice}")
    began = time.monotonic()
    start(*[""] * 9900)
    for _ in range(100):
        Invoice.objects.create()
    assert ProcessInstance.objects.count() == 10_000
    # One more every ten seconds, in case the last was lost.
    assert 1 <= OrmQ.objects.count() <= 1 + (time.monotonic() - began) / 10


@postgres_only
def test_a_backlog_uses_every_worker_of_two_clusters(site):
    publish_call()
    for cluster in [site.cluster(flows={"CONCURRENCY": 4}) for _ in range(2)]:
        site.workers(cluster, at_least=2)
    wait_for_idle()
    invoices = start(*["hold"] * 20)
    wait_for(lambda: len({call.pid for call in trace.read("calls")}) == 4)
    trace.flag("release").touch()
    wait_for_end()
    assert [len(writes(invoice)) for invoice in invoices] == [1] * 20


@postgres_only
def test_work_reaches_an_idle_cluster_although_a_busy_one_has_taken_its_message(site):
    publish_call()
    busy = site.cluster(flows={"CONCURRENCY": 1}, q={"workers": 1})
    (slow,) = start("hold")
    wait_for_call(slow)
    site.workers(site.cluster(q={"workers": 1, "poll": 1}), at_least=1)
    (quick,) = start("")
    assert wait_for_call(quick).cluster != busy.pid


@on_one_database
@pytest.mark.parametrize("was_paused", [False, True])
def test_a_flow_does_not_wait_behind_another_processs_backlog(site, was_paused):
    publish_call(delegate="act_outside", name="Import")
    publish_call(delegate="act_outside")
    start(*["dawdle"] * 2000, process="Import")
    if was_paused:
        Token.objects.update(state="paused", due=None, queue="")
        flows.pause("Import")
        flows.resume("Import")
    site.work()
    wait_for(lambda: trace.read("calls"))
    (invoice,) = start("")
    before = len(trace.read("calls"))
    called = wait_for_call(invoice).at
    assert sum(call.at < called for call in trace.read("calls")) - before < 100


@postgres_only
def test_two_workers_run_each_line_in_order(site):
    publish("one: delegate: act_outside", "two: delegate: act_outside", head="record: Invoice\noneAtATime: note")
    site.workers(site.cluster(), at_least=2)
    invoices = [Invoice.objects.create(note=f"line {number % 6}") for number in range(90)]
    for invoice in invoices:
        flows.start("Flow", invoice)
    wait_for_end()
    for line in range(6):
        expected = [invoice.pk for invoice in invoices[line::6] for _step in range(2)]
        assert [call.record for call in trace.read("calls") if call.record in expected] == expected
    assert "Traceback" not in site.log.read_text()


def test_a_slow_call_holds_up_no_flow_of_its_batch(site):
    publish_call(delegate="call_then_write")
    slow, *others = start("hold", *[""] * 20)
    site.cluster()
    wait_for_end(*others)
    assert fresh(slow).status == "draft"
    trace.flag("release").touch()
    wait_for_end()
    assert len(trace.read("calls")) == 21


@postgres_only
def test_a_call_may_outlast_its_lease_and_the_clusters_retry_and_timeout(site):
    publish_call()
    (invoice,) = start("hold")
    site.cluster(flows={"LEASE": "PT3S"}, q={"timeout": 1, "retry": 2})
    began = wait_for_call(invoice).at
    # The sentinel would have ended the task 3 s after its timeout.
    wait_for(lambda: Token.objects.get().due > began + 3 + 4.5)
    trace.flag("release").touch()
    wait_for_end()
    assert writes(invoice) == [call.key for call in trace.read("calls")]
    assert fresh(invoice).status == "sent"


@on_one_database
def test_an_idle_cluster_holds_no_worker_and_wakes_for_a_start(site):
    publish("call: delegate: act", "rest wait: after: PT1H")
    (first,) = start("")
    cluster = site.cluster()
    site.workers(cluster, at_least=2)
    wait_for_call(first)
    wait_for_idle()
    wait_for(Token.objects.filter(step="rest").exists)
    wait_for_call(*start(""))
    cluster.send_signal(signal.SIGTERM)
    wait_for(lambda: "has stopped" in site.log.read_text())
    assert "Traceback" not in site.log.read_text()


@postgres_only
def test_a_retry_is_never_early_when_clocks_are_seconds_apart(site):
    publish_call("retry: {count: 2, every: PT2S}")
    invoices = start(*["fail twice"] * 5)
    # The first failure is on this machine's clock, and the retries are on one that is ahead.
    flows.testing.advance()
    site.cluster(CLOCK_AHEAD=5)
    wait_for_end()
    for invoice in invoices:
        calls = trace.read("calls", record=invoice.pk)
        assert [later.at - earlier.at >= 2 for earlier, later in pairwise(calls)] == [True] * 2
