from datetime import timedelta

import pytest
from django.contrib.auth.models import Group, User
from django.db.models import F
from django.utils import timezone

import flows
from flows.models import Incident, Message, Token, UserTask
from flows.testing import advance, assert_path, path_of
from tests.shop.models import Invoice, Payment
from tests.support import fresh, publish, raises

pytestmark = pytest.mark.django_db

PAID = 'paid wait: onCreate: Payment, via: invoice, when: "amount > 0"'


def run(invoice, *steps, **options):
    publish(*steps, **options)
    instance = flows.start("Flow", invoice)
    advance()
    return instance


def test_a_timed_wait_follows_the_calendar(invoice):
    instance = run(invoice, "rest wait: after: P1M")
    advance(timedelta(days=27))
    assert fresh(instance).activity == "waiting"
    advance(timedelta(days=4, hours=2))
    assert fresh(instance).state == "completed"


def test_a_wait_until_a_date_follows_the_date(invoice):
    instance = run(invoice, "rest wait: until: sentAt")
    Invoice.objects.update(sent_at=timezone.now() + timedelta(days=10))
    advance(timedelta(days=9))
    assert fresh(instance).activity == "waiting"
    invoice.sent_at = timezone.now() + timedelta(days=9, hours=1)
    invoice.save()
    advance(timedelta(hours=1))
    assert fresh(instance).state == "completed"


def test_a_wait_hears_only_matching_events_on_its_own_record(invoice):
    instance = run(invoice, PAID)
    Payment.objects.create(invoice=invoice, amount=0)
    Payment.objects.create(invoice=Invoice.objects.create(), amount=1)
    assert fresh(instance).activity == "waiting"
    Payment.objects.create(invoice=invoice, amount=1)
    advance()
    assert fresh(instance).state == "completed"


def test_an_early_event_is_kept_and_used_once(invoice):
    instance = run(invoice, "rest wait: after: PT1H", f"{PAID}, next: rest")
    Payment.objects.create(invoice=invoice, amount=1)
    advance(timedelta(days=1))
    assert_path(instance, "rest", "paid", "rest")


def test_completing_a_task_drops_the_kept_events(invoice):
    Group.objects.create(name="Finance")
    instance = run(invoice, "review userTask: assignee: Finance", PAID)
    Payment.objects.create(invoice=invoice, amount=1)
    flows.complete_task(UserTask.objects.get(), User.objects.create(username="root", is_superuser=True))
    advance()
    assert_path(instance, "review")


def test_nested_branches_join_once(invoice, delegate):
    calls = delegate("work")
    instance = run(
        invoice,
        "outer parallel: branches: [a, inner], next: after",
        "a: delegate: work",
        "inner parallel: branches: [b, c]",
        "b: delegate: work, next: join",
        "c wait: after: PT1H",
        "after: delegate: work",
    )
    assert sorted(step.name for step in calls) == ["a", "b"]
    advance(timedelta(hours=1))
    assert [step.name for step in calls][2:] == ["after"]
    assert path_of(instance)[2:] == ["c", "inner", "outer", "after"]
    assert fresh(instance).state == "completed"


def test_an_incident_holds_its_join_while_the_other_branch_goes_on(invoice, delegate):
    delegate("work", lambda step: 1 / (step.attempt > 3))
    steps = ("fork parallel: branches: [a, b], next: after", "a: delegate: work", "b wait: after: PT1H", "after end")
    instance = run(invoice, *steps)
    advance(timedelta(hours=2))
    assert (fresh(instance).state, path_of(instance)) == ("stalled", ["b"])
    flows.retry(Incident.objects.open())
    advance()
    assert_path(instance, "b", "a", "fork", "after")


def test_each_branch_has_its_own_error_and_vars_from_both_are_kept(invoice, delegate):
    delegate("a", raises(OSError("left")))
    delegate("b", raises(OSError("right")))
    delegate("keep", lambda step: step.vars.update({step.name: 1}))
    instance = run(
        invoice,
        "fork parallel: branches: [a, b, x, y], next: after",
        "a: delegate: a, onError: whyA",
        "b: delegate: b, onError: whyB",
        "x: delegate: keep",
        "y: delegate: keep",
        'whyA: setField: note, value: "{error}"',
        'whyB: setField: failureMessage, value: "{error}"',
        "after end",
        head="record: Invoice\nvars: [{name: x}, {name: y}]",
    )
    assert (fresh(invoice).note, fresh(invoice).failure_message) == ("OSError: left", "OSError: right")
    assert (fresh(instance).state, fresh(instance).vars) == ("completed", {"x": 1, "y": 1})


def test_an_event_does_not_complete_a_flow_that_was_voided_in_bulk(invoice):
    instance = run(invoice, PAID, head="record: Invoice\nabortOn: {status: [void]}")
    Invoice.objects.update(status="void")
    Payment.objects.create(invoice=invoice, amount=1)
    advance()
    assert fresh(instance).state == "cancelled"


@pytest.mark.parametrize(("first", "path"), [("event", "inTime"), ("expiry", "late")])
def test_a_late_worker_goes_by_which_came_first(invoice, first, path):
    instance = run(invoice, f"{PAID}, expire: {{after: PT1H, then: late}}", "inTime end", "late end")
    if first == "event":
        Payment.objects.create(invoice=invoice, amount=1)
    Token.objects.update(since=F("since") - 7200, due=F("due") - 7200)
    Message.objects.update(sent=F("sent") - 7200)
    if first == "expiry":
        Payment.objects.create(invoice=invoice, amount=1)
    advance()
    assert_path(instance, "paid", path)


def test_an_event_that_no_worker_has_seen_does_not_get_in_a_persons_way(invoice):
    Group.objects.create(name="Finance")
    Invoice.objects.update(total=0)
    steps = (
        "review userTask: assignee: Finance",
        f"{PAID}, next: approve",
        "approve: setField: status, value: approved",
    )
    instance = run(invoice, "both parallel: branches: [review, paid], next: end", *steps)
    Payment.objects.create(invoice=invoice, amount=1)
    root = User.objects.create(username="root", is_superuser=True)
    assert flows.complete_task(UserTask.objects.get(), root).state == "completed"
    Payment.objects.create(invoice=invoice, amount=1)
    flows.cancel(instance)
    assert (fresh(instance).state, Token.objects.count()) == ("cancelled", 0)
