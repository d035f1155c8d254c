"""Many calls at once in one real worker: their number, their time limits, and what each finds around it."""

import asyncio
import signal
import time

from django.conf import settings

import flows
from errorcodes import Code
from flows.models import HistoryEntry, Incident, ProcessInstance, Token
from tests.servers import MailServer
from tests.shop.models import Recipient
from tests.support import fresh, publish
from tests.worker.support import (
    PATIENCE,
    database_with,
    history,
    on_one_database,
    outcomes,
    publish_call,
    start,
    wait_for,
    wait_for_end,
)
from tests.worker.troubles import trace

SENT, TIMED_OUT = ("sent", None, 1, 1), ("failed", Code.TIME_LIMIT, 1, 0)


def calls_of(invoices):
    return sum(call.record in {invoice.pk for invoice in invoices} for call in trace.read("calls"))


def test_one_delegate_leaves_a_quarter_of_the_threads_to_the_others(site, one_worker):
    publish_call(delegate="call_then_write")
    publish_call(delegate="another", name="Other")
    publish_call(delegate="not_thread_safe", name="Single")
    hung = start(*["hold"] * 100)
    one_worker()
    wait_for(lambda: calls_of(hung) == 24)
    wait_for_end(*start(*[""] * 30, process="Other"))
    single = start("hold", "hold", process="Single")
    wait_for(lambda: calls_of(single))
    others = start(*["hold"] * 10, process="Other")
    wait_for(lambda: len(trace.read("calls")) == 30 + 32)
    time.sleep(0.3)
    assert [calls_of(each) for each in (hung, single, others)] == [24, 1, 7]
    trace.flag("release").touch()
    wait_for_end()
    assert outcomes(hung + single + others) == [SENT] * 112


@on_one_database
def test_hung_calls_do_not_hold_up_instances_of_their_process_that_go_another_way(site):
    publish(
        "which decision: if: \"reference == 'hold'\", then: slow, else: quick",
        "slow: delegate: call_then_write, next: end",
        "quick: delegate: another",
    )
    *_hung, last = start(*["hold"] * 600, "")
    site.work()
    wait_for_end(last)
    assert len(trace.read("calls")) == 25


def test_async_calls_run_at_once_commit_with_their_steps_and_are_cancelled_at_their_limit(site):
    publish_call(delegate="await_then_write")
    publish_call("timeLimit: PT1S", delegate="await_then_write", name="Short")
    troubled = start("block the loop", "hang", "fail", process="Short")
    site.work(flows={"CONCURRENCY": 200})
    wait_for_end()
    assert outcomes(troubled) == [TIMED_OUT, TIMED_OUT, ("failed", 0, 1, 0)]
    assert len(trace.read("cancellations")) == 1
    held = start(*["hold"] * 150)
    wait_for(lambda: calls_of(held) == 150)
    trace.flag("release").touch()
    wait_for_end()
    assert outcomes(held) == [SENT] * 150


def test_a_call_fails_at_its_time_limit_however_it_hangs_and_can_write_no_more(site):
    publish_call("timeLimit: PT1S")
    hangs = start("hang", "hang in a query", "hang deaf", "hang in a socket", "spin", "hang while reading")
    others = start("", "hang after commit", "")
    worker = site.work()
    wait_for_end()
    trace.flag("release").touch()
    wait_for(lambda: trace.read("late writes") and trace.read("spins"))
    assert outcomes(hangs + others) == [TIMED_OUT] * 6 + [SENT] * 3
    assert "in hang_in_a_socket" in ProcessInstance.objects.for_record(hangs[3]).get().incidents.get().traceback
    worker.send_signal(signal.SIGTERM)
    assert worker.wait(PATIENCE) == 0


@on_one_database
def test_a_process_whose_abandoned_thread_blocks_a_delegate_is_replaced(site, one_worker):
    publish_call("timeLimit: PT0.5S", delegate="not_thread_safe")
    invoices = start("hang", "")
    one_worker(flows={"LEASE": "PT1S"})
    wait_for_end()
    assert outcomes(invoices) == [TIMED_OUT, SENT]
    assert len(trace.read("workers")) == 2


@on_one_database
def test_a_gate_that_hangs_holds_up_only_its_own_flow(site):
    publish("rejected: setField: status, value: rejected")
    first, hung, last = start("", "hang", "")
    site.work()
    wait_for_end(first, last)
    assert not Incident.objects.exists()
    (slow,) = start("dawdle")
    wait_for_end(*start(""))
    incident = wait_for(Incident.objects.first)
    assert (incident.code, incident.instance.record) == (Code.TIME_LIMIT, hung)
    wait_for_end(slow)
    assert [fresh(each).status for each in (first, hung, last, slow)] == ["rejected", "draft", "rejected", "rejected"]


def test_a_gate_that_exits_or_loses_another_database_costs_no_other_flow(site, tmp_path):
    publish("rejected: setField: status, value: rejected")
    other = {"ENGINE": "django.db.backends.sqlite3", "NAME": str(tmp_path / "other.sqlite3")}
    site.work(DATABASES=database_with() | {"other": other})
    for _ in range(3):
        wait_for_end(*start("ask the other database"))
    exits, follows = start("exit", "")
    wait_for_end(follows)
    incident = wait_for(Incident.objects.first)
    assert (incident.instance.record, "SystemExit" in incident.message) == (exits, True)


def test_each_call_starts_clean_inside_the_sites_contexts(site, tmp_path):
    publish_call()
    *invoices, failing = start("litter", "litter", "litter", "fail")
    other = {"ENGINE": "django.db.backends.sqlite3", "NAME": str(tmp_path / "other.sqlite3")}
    contexts = ["tests.worker.troubles.delegates.tenant_of"]
    site.work(flows={"CONCURRENCY": 1, "CALL_CONTEXT": contexts}, DATABASES=database_with() | {"other": other})
    wait_for_end()
    seen = {each.record: each.seen for each in trace.read("surroundings")}
    assert seen == {invoice.pk: [settings.LANGUAGE_CODE, settings.TIME_ZONE, invoice.pk, True] for invoice in invoices}
    assert outcomes([failing]) == [("failed", 0, 1, 0)]


def test_sigterm_lets_calls_end_begins_no_more_and_costs_no_attempt(site, one_worker):
    publish_call(delegate="call_then_write")
    invoices = start(*["hold"] * 30)
    worker = one_worker()
    wait_for(lambda: len(trace.read("calls")) == 24)
    worker.send_signal(signal.SIGTERM)
    time.sleep(1)
    trace.flag("release").touch()
    assert worker.wait(PATIENCE) == 0
    assert sorted(outcomes(invoices)) == [("draft", None, 0, 0)] * 6 + [SENT] * 24
    assert set(Token.objects.values_list("state", "attempts")) == {("ready", 0)}
    assert not HistoryEntry.objects.filter(kind__in=["failed", "noted"]).exists()


class SlowMailServer(MailServer):
    """Never answers for a recipient at `silent.example`, and counts the messages that it is being sent at once."""

    receiving = most_at_once = 0

    async def handle_RCPT(self, server, session, envelope, address, options):

        self.receiving += 1
        self.most_at_once = max(self.most_at_once, self.receiving)
        await asyncio.sleep(30 if address.endswith("@silent.example") else 0.05)
        self.receiving -= 1
        return await super().handle_RCPT(server, session, envelope, address, options)


FAN_OUT = "tell: notify: {forEach: Recipient, to: email, subject: Hello, body: Hello, outcome: delivery}"


@on_one_database
def test_a_fan_out_stops_between_rows_at_sigterm_and_fails_only_the_row_that_hangs(site, invoice):
    publish(FAN_OUT)
    addresses = [f"{n}@{'silent' if n == 1 else 'acme'}.example" for n in range(40)]
    Recipient.objects.bulk_create(Recipient(invoice=invoice, email=address) for address in addresses)
    flows.start("Flow", invoice)
    with SlowMailServer().running() as mail:
        worker = site.work(flows={"TIME_LIMIT": "PT1S"}, **mail.settings)
        wait_for(lambda: len(mail.messages) >= 3)
        worker.send_signal(signal.SIGTERM)
        assert worker.wait(PATIENCE) == 0
        assert (len(mail.messages) < 39, Token.objects.get().state) == (True, "ready")
        site.work(**mail.settings)
        wait_for_end()
    assert [message.recipients[0] for message in mail.messages] == addresses[:1] + addresses[2:]
    assert "time limit" in Recipient.objects.get(email=addresses[1]).delivery
    assert history(invoice)[-1] == ("tell", "succeeded", 1)


@on_one_database
def test_mail_takes_at_most_four_threads(site):
    publish("tell: notify: {to: accounts@acme.example, subject: Hello, body: Hello}")
    start(*[""] * 40)
    with SlowMailServer().running() as mail:
        site.work(**mail.settings)
        wait_for_end()
    assert (len(mail.messages), 1 < mail.most_at_once <= 4) == (40, True)
