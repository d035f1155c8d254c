"""Limits hold across real workers, judged by when the partner sees the calls."""

import signal
import time

from flows.models import Token
from tests.servers import MailServer
from tests.shop.models import Recipient
from tests.support import publish
from tests.worker.support import SHORT_LEASE, on_one_database, outcomes, publish_call, start, wait_for, wait_for_end
from tests.worker.troubles import trace


def limit(settings, **rule):
    settings.FLOWS = settings.FLOWS | {"LIMITS": {"psp": rule}}


def shortest_span(times, count):
    """The least time in which this many calls came."""
    times = sorted(times)
    return min(last - first for first, last in zip(times, times[count - 1 :], strict=False))


def test_two_workers_never_pass_a_rate(site, settings):
    limit(settings, rate=10, per="PT0.3S")
    publish_call("limit: psp", delegate="call_then_write")
    site.work(), site.work()
    invoices = start(*[""] * 80)
    wait_for_end()
    assert outcomes(invoices) == [("sent", None, 1, 1)] * 80
    assert shortest_span([call.at for call in trace.read("calls")], 11) >= 0.3


@on_one_database
def test_calls_that_wait_for_a_connection_do_not_reach_the_partner_in_a_burst(site, settings):
    limit(settings, rate=2, per="PT0.3S")
    publish_call(name="Hog")
    publish_call("limit: psp")
    start("hold", process="Hog")
    site.work(flows={"CONNECTIONS": 4})
    wait_for(lambda: trace.read("calls"))
    start(*[""] * 8)
    time.sleep(2)
    trace.flag("release").touch()
    wait_for_end()
    assert shortest_span([call.at for call in trace.read("calls")[1:]], 3) >= 0.3


@on_one_database
def test_long_calls_do_not_slow_a_rate(site, settings):
    limit(settings, rate=2, per="PT0.2S")
    publish_call("limit: psp", delegate="call_then_write")
    site.work()
    start(*["hold"] * 6)
    wait_for(lambda: len(trace.read("calls")) == 6)
    assert shortest_span([call.at for call in trace.read("calls")], 3) >= 0.2


@on_one_database
def test_a_cap_holds_across_workers_and_a_dead_ones_slots_come_back(site, settings):
    limit(settings, atOnce=3)
    publish_call("limit: psp", delegate="call_then_write")
    doomed = site.work(flows=SHORT_LEASE)
    invoices = start(*["hold"] * 8)
    wait_for(lambda: len(trace.read("calls")) == 3)
    site.work(flows=SHORT_LEASE)
    wait_for(lambda: len(trace.read("workers")) == 2)
    time.sleep(1.5)
    assert (len(trace.read("calls")), Token.objects.filter(state="limited").count()) == (3, 5)
    doomed.send_signal(signal.SIGKILL)
    wait_for(lambda: len(trace.read("calls")) == 6)
    trace.flag("release").touch()
    wait_for_end()
    assert {(status, written) for status, _code, _calls, written in outcomes(invoices)} == {("sent", 1)}


@on_one_database
def test_fan_outs_on_two_workers_share_a_rate(site, settings):
    limit(settings, rate=5, per="PT0.3S")
    publish("tell: notify: {forEach: Recipient, to: email, subject: s, body: b}, limit: psp")
    times = []

    class Timed(list):
        def append(self, message):
            times.append(time.monotonic())
            super().append(message)

    with MailServer().running() as mail:
        mail.messages = Timed()
        for invoice in start("", ""):
            Recipient.objects.bulk_create(Recipient(invoice=invoice, email=f"{n}@x.example") for n in range(12))
        site.work(**mail.settings), site.work(**mail.settings)
        wait_for_end()
    assert len(times) == 24
    assert shortest_span(times, 6) >= 0.3
