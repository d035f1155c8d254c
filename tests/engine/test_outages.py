"""Breakers, pauses, and the arithmetic of waits."""

from collections import Counter
from datetime import timedelta
from smtplib import SMTPRecipientsRefused

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from hypothesis import given, settings
from hypothesis import strategies as st

import errorcodes
import flows
from flows.db import clock
from flows.engine.advance import release
from flows.engine.calls.retries import LONGEST_WAIT, wait
from flows.models import Breaker, HistoryEntry, Incident, ProcessInstance, Token
from flows.testing import advance
from tests.shop.models import Invoice
from tests.support import fresh, one_batch, publish, raises

GUARDED = (
    "work: delegate: work, breaker: partner, retry: {count: 2, every: PT30S}, onError: fail",
    "sent: setField: status, value: sent, next: end",
    "fail: setField: status, value: failed",
)


class Partner:
    def __init__(self, delegate):
        self.error = OSError("down")
        self.calls = delegate("work", self.answer)

    def answer(self, step):
        if self.error:
            raise self.error


@pytest.fixture
def partner(db, delegate):
    partner = Partner(delegate)
    publish(*GUARDED)
    return partner


def start(amount):
    created = Invoice.objects.bulk_create(Invoice() for _ in range(amount))
    flows.start_many("Flow", Invoice.objects.filter(pk__gte=created[0].pk))


def statuses():
    return Counter(Invoice.objects.values_list("status", flat=True))


def test_a_ten_minute_outage_is_one_event(partner):
    start(1000)
    advance(timedelta(minutes=10))
    probes = partner.calls[5:]
    assert len(probes) == len({step.instance.pk for step in probes}) == 4
    assert (statuses(), Breaker.objects.get().is_open) == ({"draft": 1000}, True)
    partner.error = None
    advance(timedelta(minutes=5))
    assert (statuses(), Breaker.objects.get().is_open) == ({"sent": 1000}, False)


def test_the_backlog_is_released_with_jitter(partner, settings):
    settings.FLOWS = {"BREAKERS": {"partner": {"releaseOver": "PT1H"}}}
    start(40)
    advance()
    partner.error = None
    advance(timedelta(minutes=30))
    assert 1 < statuses()["sent"] < 40


def test_one_bad_record_cannot_trip_a_breaker(partner):
    publish("work: delegate: work, breaker: partner, retry: {count: 9, every: PT1S}")
    start(1)
    advance(timedelta(minutes=1))
    assert (len(partner.calls), Breaker.objects.get().is_open) == (10, False)


@pytest.mark.parametrize("error", [flows.PermanentError("No."), flows.BusinessError("No")])
def test_answers_do_not_count(partner, error):
    partner.error = error
    start(8)
    advance()
    assert (len(partner.calls), Breaker.objects.count()) == (8, 0)


def test_a_success_ends_the_row_of_failures(partner):
    for error in (OSError(), None, OSError()):
        partner.error = error
        start(4)
        advance()
    assert (len(partner.calls), Breaker.objects.get().is_open) == (12, False)


def test_a_closed_breaker_is_not_written(partner):
    start(1)
    advance()
    partner.error = None
    advance(timedelta(minutes=1))
    start(5)
    with CaptureQueriesContext(connection) as queries:
        advance()
    assert statuses() == {"sent": 6}
    assert not [q for q in queries if "flows_breaker" in q["sql"] and "UPDATE" in q["sql"]]


def test_retry_after_holds_the_whole_breaker(partner):
    partner.error = flows.RetryAfter(timedelta(hours=1))
    start(3)
    advance(timedelta(minutes=59))
    assert len(partner.calls) == 1
    partner.error = None
    advance(timedelta(minutes=2))
    assert statuses() == {"sent": 3}


@pytest.mark.parametrize("breaker", ["", "breaker: partner,"])
def test_a_provider_that_takes_five_a_second_charges_every_order(db, delegate, breaker):
    taken = []

    def charge(step):
        if len(taken) >= 5 and clock.now() - taken[-5] < 1:
            raise flows.RetryAfter(1)
        taken.append(clock.now())

    delegate("work", charge)
    publish(f"work: delegate: work, {breaker} retry: {{count: 5, every: PT1S}}, onError: fail", *GUARDED[1:])
    start(100)
    advance(timedelta(seconds=25))
    assert statuses() == {"sent": 100}


def test_a_retry_after_holds_a_breaker_for_just_as_long_as_it_says(partner):
    partner.error = flows.RetryAfter(5)
    start(20)
    advance(timedelta(seconds=7))
    assert (len(partner.calls), Breaker.objects.get().closes_at is not None) == (2, True)
    partner.error = None
    advance(timedelta(seconds=3.5))
    assert (statuses(), Breaker.objects.get().is_open) == ({"sent": 20}, False)


def test_a_probes_retry_after_sets_the_next_probe(partner):
    start(8)
    advance(timedelta(seconds=20))
    partner.error = flows.RetryAfter(5)
    advance(timedelta(seconds=12))
    partner.error = None
    assert len(partner.calls) == 6
    advance(timedelta(seconds=4))
    assert not Breaker.objects.get().is_open


@pytest.mark.parametrize("lose", [release, lambda claims: flows.cancel(claims[0].instance)])
def test_a_probe_that_is_never_made_is_replaced(partner, lose):
    start(8)
    advance()
    with clock.skipping() as skip:
        skip(31)
        (probe,) = one_batch(8).claims
        skip(2)
        assert not one_batch(8).claims
        lose([probe])
        partner.error = None
        advance(timedelta(seconds=2))
    assert not Breaker.objects.get().is_open


def test_a_probe_that_meets_a_bad_record_is_replaced(partner):
    start(8)
    advance(timedelta(seconds=29))
    partner.error = flows.PermanentError("No such account.")
    advance(timedelta(seconds=1.2))
    partner.error = None
    advance(timedelta(seconds=2))
    assert (statuses()["failed"] > 0, Breaker.objects.get().is_open) == (True, False)


@pytest.mark.parametrize("code", [450, 550])
def test_two_dead_mailboxes_open_no_breaker(db, delegate, code):
    calls = delegate("work", raises(SMTPRecipientsRefused({"gone@example.com": (code, b"No such mailbox")})))
    publish("work: delegate: work, breaker: mail, retry: {count: 5, every: PT1S}")
    start(2)
    advance(timedelta(seconds=10))
    assert len(calls) == (12 if code == 450 else 2)
    assert not Breaker.objects.filter(opened__isnull=False)


def test_bad_records_do_not_keep_a_breaker_open(db, delegate):
    delegate("work", lambda step: 1 / (step.record.reference == "good"))
    publish(*GUARDED)
    start(5)
    advance(timedelta(minutes=20))
    assert Breaker.objects.get().is_open
    flows.start("Flow", Invoice.objects.create(reference="good"))
    advance(timedelta(seconds=31))
    assert statuses()["sent"] == 1


def test_nothing_waits_for_ever(partner, settings):
    settings.FLOWS = {"BREAKERS": {"partner": {"giveUpAfter": "PT1H", "failures": 2}}}
    start(6)
    advance(timedelta(minutes=59))
    assert statuses() == {"draft": 6}
    advance(timedelta(minutes=5))
    assert statuses() == {"failed": 6}


def test_probes_go_on_when_the_next_in_line_is_cancelled(partner):
    start(8)
    advance(timedelta(seconds=45))
    flows.cancel(Token.objects.order_by("due").first().instance)
    partner.error = None
    advance(timedelta(minutes=6))
    assert statuses() == {"sent": 7, "draft": 1}


def test_an_operator_closes_a_breaker(partner):
    start(8)
    advance(timedelta(seconds=45))
    partner.error = None
    flows.close_breaker("partner")
    advance(timedelta(seconds=11))
    assert statuses() == {"sent": 8}


@pytest.mark.parametrize("scope", [{"process": "Flow"}, {"process": "Flow", "step": "work"}, {"breaker": "partner"}])
def test_nothing_is_called_or_spent_while_paused(partner, scope):
    start(1)
    advance()
    flows.pause(**scope)
    start(1)
    advance(timedelta(days=2))
    assert (len(partner.calls), HistoryEntry.objects.count()) == (1, 1)
    assert list(ProcessInstance.objects.values_list("activity", flat=True)) == ["waiting"] * 2
    partner.error = None
    assert (flows.resume(**scope), flows.resume(**scope)) == (2, 0)
    advance()
    assert statuses() == {"sent": 2}


def test_a_pause_keeps_a_retrys_wait_and_another_pause_still_holds(partner):
    start(1)
    advance()
    flows.pause("Flow")
    flows.pause(breaker="partner")
    flows.resume("Flow")
    advance(timedelta(minutes=1))
    assert len(partner.calls) == 1


@pytest.mark.parametrize("scope", [{}, {"process": "Nope"}, {"process": "Flow", "step": "nope"}, {"breaker": "nope"}])
def test_a_pause_that_would_do_nothing_is_refused(partner, scope):
    with pytest.raises(errorcodes.EngineError):
        flows.pause(**scope)


SAGA = (
    "reserve: delegate: do, undo: undo, retry: {count: 1, every: PT1M}",
    "charge: delegate: do, undo: undo",
    "ship: delegate: ship, undo: undo, onError: rollBack, next: end",
    "rollBack: compensate: true",
)


def test_compensation_undoes_latest_first_and_a_retry_carries_on(invoice, delegate):
    done = delegate("do")
    delegate("ship", raises(OSError()))
    undone = delegate("undo", lambda step: 1 / (step.undoes != done[0].idempotency_key or step.attempt > 2))
    publish(*SAGA)
    instance = flows.start("Flow", invoice)
    advance(timedelta(hours=1))
    assert (Incident.objects.open().get().step, len(undone)) == ("rollBack", 3)
    flows.retry(instance)
    advance()
    reserve, charge = (step.idempotency_key for step in done)
    assert [step.undoes for step in undone] == [charge, reserve, reserve, reserve]
    assert len({step.idempotency_key for step in [*done, *undone]}) == 4
    assert fresh(instance).state == "completed"
    with pytest.raises(errorcodes.EngineError, match="has compensated"):
        flows.rerun(instance)


def test_an_abort_compensates(invoice, delegate):
    delegate("do")
    undone = delegate("undo")
    steps = (*SAGA[:2], "rest wait: after: P1D, next: end", SAGA[3])
    publish(*steps, head="record: Invoice\nabortOn: {status: [void], then: rollBack}")
    instance = flows.start("Flow", invoice)
    advance()
    invoice.status = "void"
    invoice.save()
    advance()
    assert (len(undone), fresh(instance).state, Token.objects.count()) == (2, "cancelled", 0)


@settings(derandomize=True, database=None, deadline=None)
@given(
    every=st.floats(0.001, 1e7),
    failures=st.integers(1, 10**6),
    backoff=st.floats(1, 1000),
    room=st.floats(1, 100),
    jitter=st.floats(0, 1),
)
def test_a_wait_grows_from_every_to_the_cap_and_jitter_only_adds(every, failures, backoff, room, jitter):
    policy = {"every": every, "backoff": backoff, "cap": every * room}
    plain = wait(failures=failures, **policy)
    assert wait(failures=1, **policy) == every
    assert every <= plain <= wait(failures=failures + 1, **policy) <= every * room
    assert plain <= wait(failures=failures, jitter=jitter, **policy) <= plain * (1 + jitter)
    assert wait(every=every, failures=failures, backoff=backoff) <= LONGEST_WAIT
