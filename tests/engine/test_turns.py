"""Which flow gets the next thread: by priority, then by turns, and flows under way before new ones."""

from datetime import timedelta

import pytest
from django.core.management import call_command
from django.db.models import F

import errorcodes
import flows
from flows.db import clock
from flows.db.claim_queries import queue_status
from flows.engine import scheduling
from flows.engine.advance import advance as advance_batch
from flows.engine.attempts.attempt import attempt
from flows.engine.calls.capacity import Capacity
from flows.models import ProcessInstance, Token
from flows.operations.health import health
from flows.testing import advance
from tests.shop.models import Invoice
from tests.support import publish

pytestmark = pytest.mark.django_db


class Worker:
    """Three threads for each delegate, whose calls end only when the test says so."""

    def __init__(self):
        self.scheduler, self.running = scheduling.Scheduler(), []

    def fill(self, rounds=4):
        claimed = []
        for _ in range(rounds):
            capacity = Capacity(4)
            for claim in self.running + claimed:
                capacity.take(claim.call.delegate, claim.instance.process)
            claimed += advance_batch(self.scheduler, queue_status(), capacity, size=16).claims
        self.running += claimed
        return claimed

    def next(self):
        """End the oldest call, and return the one that gets its thread."""
        attempt(self.running.pop(0))
        (claim,) = self.fill()
        return claim


def start(amount, process="Flow", **options):
    created = Invoice.objects.bulk_create(Invoice() for _ in range(amount))
    flows.start_many(process, Invoice.objects.filter(pk__gte=created[0].pk), **options)


def test_higher_goes_first_within_a_process_and_across_them(delegate):
    calls = delegate("work")
    publish("work: delegate: work")
    publish("work: delegate: work", name="Urgent", head="record: Invoice\npriority: 5")
    start(70, priority=-1)
    start(70)
    start(70, "Urgent")
    start(2, "Urgent", priority=1)
    flows.start("Flow", Invoice.objects.create(), priority=9)
    call_command("flows", "start", "Flow", str(Invoice.objects.create().pk), "--priority", "3")
    advance()
    assert [step.instance.priority for step in calls] == [9, *[5] * 70, 3, 1, 1, *[0] * 70, *[-1] * 70]


def test_a_trigger_and_a_branch_keep_the_priority(delegate):
    delegate("work")
    steps = (
        "both parallel: branches: [a, b], next: end",
        "a wait: after: P1D, next: join",
        "b wait: after: P1D, next: join",
    )
    publish(*steps, head="trigger: {onCreate: Invoice}\npriority: 7")
    Invoice.objects.create()
    advance()
    assert list(Token.objects.values_list("priority", flat=True)) == [7] * 3


@pytest.mark.parametrize("priority", [1.5, "1", True, 10**9 + 1])
def test_a_priority_is_a_whole_number(invoice, priority):
    publish("work: delegate: noop")
    with pytest.raises(errorcodes.EngineError, match="whole number"):
        flows.start("Flow", invoice, priority=priority)
    with pytest.raises(errorcodes.EngineError, match="whole number"):
        flows.start_many("Flow", Invoice.objects.all(), priority=priority)
    with pytest.raises(flows.DefinitionError, match="whole number"):
        publish("work: delegate: noop", head=f"priority: {priority!r}")


def test_a_higher_priority_goes_before_flows_under_way(delegate):
    delegate("work")
    publish("one: delegate: work", "two: delegate: work")
    start(20)
    worker = Worker()
    worker.fill()
    assert worker.next().call.name == "two"
    urgent = flows.start("Flow", Invoice.objects.create(), priority=1)
    assert worker.next().instance == urgent


def test_an_urgent_start_that_is_held_hides_neither_the_others_nor_their_age(delegate):
    calls = delegate("work")
    publish("work: delegate: work")
    start(1, priority=1)
    start(1)
    Token.objects.filter(priority=0).update(due=F("due") - 600)
    assert health().is_overdue
    Token.objects.filter(priority=1).update(due=clock.now() + 5)
    advance()
    assert [step.instance.priority for step in calls] == [0]


def test_a_retry_goes_before_new_instances_that_wait_for_the_same_delegate(delegate, monkeypatch):
    monkeypatch.setattr(scheduling, "_STUCK_SECONDS", -1)
    delegate("work", lambda step: 1 / (step.instance.business_key != "unlucky"))
    publish("work: delegate: work, retry: {count: 1, every: PT10S}")
    unlucky = flows.start("Flow", Invoice.objects.create(), business_key="unlucky")
    advance()
    start(30)
    worker = Worker()
    worker.fill()
    with clock.skipping() as skip:
        skip(11)
        assert worker.next().instance == unlucky


def test_a_mass_that_falls_due_together_takes_turns_with_other_processes(delegate):
    delegate("work")
    publish("rest wait: after: PT1M", "work: delegate: work")
    publish("rest wait: after: PT2M", "work: delegate: work", name="Other")
    start(150)
    start(1, "Other")
    advance()
    worker = Worker()
    with clock.skipping() as skip:
        skip(121)
        worker.fill(rounds=3)
        assert worker.next().instance.process == "Other"
        for claim in worker.running:
            attempt(claim)
        advance(timedelta(seconds=1))
    assert not ProcessInstance.objects.live()
