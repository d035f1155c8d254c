"""Limits, as a site's own tests see them. tests/worker/test_limits.py holds them across real workers."""

import re
from collections import Counter
from datetime import timedelta
from io import StringIO

import pytest
from django.core.checks import run_checks
from django.core.management import call_command

import flows
from flows.db import clock
from flows.engine.attempts.attempt import attempt
from flows.exceptions import DefinitionError
from flows.models import Breaker, Incident, ProcessDefinition, Token, Usage
from flows.operations.external import locks, outcomes
from flows.operations.health import health
from flows.testing import advance, failing
from tests.shop.models import Customer, Invoice, Recipient
from tests.support import fresh, one_batch, publish

pytestmark = pytest.mark.django_db

MINUTE = timedelta(minutes=1, seconds=1)


@pytest.fixture
def limit(settings):
    def set_limit(**rule):
        settings.FLOWS = settings.FLOWS | {"LIMITS": {"psp": rule}}

    set_limit(rate=2, per="PT1M")
    return set_limit


def start(count, process="Flow", **values):
    return [flows.start(process, Invoice.objects.create(**values)) for _ in range(count)]


def states():
    return Counter(Token.objects.values_list("state", flat=True))


def claim_all():
    """The claims of a worker that then makes none of the calls."""
    return [claim for _ in range(3) for claim in one_batch(50).claims]


def fetch(topic="charge"):
    return locks.fetch_and_lock("w", {topic: locks.Subscription(lock_seconds=3600)}, most=50)


def test_calls_go_in_order_at_the_rate_and_waiting_spends_no_attempt(limit, delegate):
    calls = delegate("charge")
    publish("charge: delegate: charge, limit: psp")
    started = start(5)
    advance()
    assert (len(calls), states()) == (2, {"limited": 3})
    advance(timedelta(seconds=55))
    assert len(calls) == 2
    advance(timedelta(seconds=6))
    assert len(calls) == 4
    advance(MINUTE)
    assert [(call.instance, call.attempt) for call in calls] == [(instance, 1) for instance in started]
    advance(MINUTE)
    advance()
    assert not Usage.objects.exists()


def test_the_window_slides_and_is_shared_by_processes_retries_and_undos(limit, delegate):
    times = []
    delegate("charge", lambda step: times.append(clock.now()))
    delegate("ship", lambda step: 1 / 0)
    publish(
        "charge: delegate: charge, limit: psp, undo: charge",
        "ship: delegate: ship, onError: back, next: end",
        "back: compensate: true",
    )
    publish("pay wait: after: PT50S", "charge: limit: psp", name="Other")
    start(3), start(3, "Other")
    advance(timedelta(minutes=10))
    assert len(times) == 9
    assert min(later - earlier for earlier, later in zip(times, times[2:], strict=False)) >= 60


def test_a_provider_that_takes_five_a_second_charges_every_order(limit, delegate):
    taken, refused = [], []

    def charge(step):
        if sum(at > clock.now() - 1 for at in taken) >= 5:
            refused.append(step)
            raise flows.RetryAfter(timedelta(seconds=1))
        taken.append(clock.now())

    limit(rate=5, per="PT1S", atOnce=20)
    delegate("charge", charge)
    publish("charge: delegate: charge, limit: psp, retry: {count: 5, every: PT1S}")
    start(100)
    advance(timedelta(seconds=21))
    assert (len(taken), refused, states()) == (100, [], {})


@pytest.mark.parametrize("key", ["customer", "customer.name", "account.id"])
def test_each_key_has_its_own_allowance_and_empty_ones_share_one(limit, delegate, key):
    calls = delegate("charge")
    publish(f"charge: limit: {{name: psp, key: {key}}}", head="record: Invoice\nvars: [{name: account}]")
    for name in ("a", "b", None):
        customer = name and Customer.objects.create(name=name)
        for _ in range(3):
            flows.start("Flow", Invoice.objects.create(customer=customer, note=name or ""), {"account": {"id": name}})
    advance()
    assert Counter(call.record.note for call in calls) == {"a": 2, "b": 2, "": 2}


def test_keys_take_turns(limit, delegate):
    limit(rate=1000)
    calls = delegate("charge")
    publish("charge: limit: {name: psp, key: note}")
    start(60, note="bulk"), start(2, note="small")
    advance()
    assert [call.record.note for call in calls[:4]].count("small") == 2


def test_a_higher_priority_goes_first_in_an_allowance(limit, delegate, admin_client):
    calls = delegate("charge")
    publish("charge: limit: psp")
    usual = start(5)
    advance()
    urgent = flows.start("Flow", Invoice.objects.create(), priority=1)
    advance()
    page = admin_client.get("/api/flows/instances/").json()["results"]
    assert [step["limit"]["ahead"] for instance in page for step in instance["steps"]] == [0, 3, 2, 1]
    advance(MINUTE)
    assert [call.instance for call in calls[2:]] == [urgent, usual[2]]


def test_a_lost_workers_slot_comes_back(limit, delegate):
    limit(atOnce=2)
    calls = delegate("charge")
    publish("charge: limit: psp")
    start(5)
    assert len(claim_all()) == 2
    advance(timedelta(seconds=20))
    assert not calls
    advance(timedelta(seconds=15))
    assert (len(calls), states()) == (5, {})


def test_a_cancelled_call_keeps_its_slot_until_it_ends(limit, delegate):
    limit(atOnce=1)
    calls = delegate("charge")
    publish("charge: limit: psp")
    first, *_ = start(3)
    (claim,) = claim_all()
    flows.cancel(first)
    advance()
    assert not calls
    attempt(claim)
    advance()
    assert states() == {}


def test_retry_after_holds_back_its_own_allowance(limit, delegate):
    limit(atOnce=1)
    calls = delegate("charge")
    publish("charge: delegate: charge, limit: {name: psp, key: note}")
    start(3, note="a")
    with failing("charge", error=flows.RetryAfter(timedelta(hours=1))) as planned:
        advance()
    assert planned.count == 1
    start(1, note="b")
    advance(timedelta(minutes=59))
    assert [call.record.note for call in calls] == ["b"]
    advance(timedelta(minutes=2))
    assert (len(calls), states()) == (4, {})


def test_a_paused_step_gives_up_its_slot(limit, delegate):
    calls = delegate("charge")
    publish("charge: limit: psp")
    publish("charge: limit: psp", name="Other")
    start(6)
    advance()
    start(2, "Other")
    flows.pause("Flow")
    advance(MINUTE)
    assert (len(calls), states()) == (4, {"paused": 4})


def test_a_breaker_still_probes_and_closes_behind_a_limit(limit, delegate):
    calls = delegate("charge")
    publish("charge: delegate: charge, limit: psp, breaker: psp, retry: {count: 9, every: PT5M}")
    start(8)
    with failing("charge"):
        advance(timedelta(minutes=15))
    assert Breaker.objects.get().is_open
    advance(timedelta(minutes=15))
    assert (len(calls), states(), Breaker.objects.get().is_open) == (8, {}, False)


def test_a_step_that_waits_is_skipped_only_by_id(limit, delegate):
    delegate("charge")
    publish("charge: limit: psp")
    *_, last = start(4)
    advance()
    call_command("flows", "skip", "--process", "Flow", "--yes", stdout=StringIO())
    assert states() == {"limited": 2}
    call_command("flows", "skip", str(last.pk), "--step", "charge", "--yes", stdout=StringIO())
    assert states() == {"limited": 1}


def test_a_step_that_waits_is_aborted_and_migrated_like_any_other(limit, delegate):
    calls = delegate("charge")
    head = "record: Invoice\nabortOn: {status: [void]}"
    publish("charge: limit: psp", head=head)
    *_, aborted, migrated = start(4)
    advance()
    record = Invoice.objects.get(pk=aborted.record_key)
    record.status = "void"
    record.save()
    advance()
    assert (fresh(aborted).state, states()) == ("cancelled", {"limited": 1})
    publish("charge", head=head)
    flows.migrate(migrated)
    advance()
    assert (len(calls), states()) == (3, {})


def test_a_changed_limit_applies_to_what_waits_and_a_removed_one_is_an_incident(limit, delegate, settings):
    calls = delegate("charge")
    publish("charge: limit: psp")
    start(5)
    advance()
    limit(rate=4, per="PT1M")
    advance()
    assert len(calls) == 4
    settings.FLOWS = settings.FLOWS | {"LIMITS": {}}
    advance(timedelta(minutes=11))
    assert "no limit 'psp'" in Incident.objects.get().message


def test_mail_and_each_message_of_a_fan_out_count_one(limit, invoice, mailoutbox):
    limit(rate=3, per="PT1M")
    publish(
        "one: notify: {to: customer.email, subject: s, body: b}, limit: psp",
        "all: notify: {forEach: Recipient, to: email, subject: s, body: b}, limit: psp",
    )
    addresses = ["a@x.example", "", "b@x.example", "c@x.example", "d@x.example", "e@x.example", "f@x.example"]
    Recipient.objects.bulk_create(Recipient(invoice=invoice, email=address) for address in addresses)
    instance = flows.start("Flow", invoice)
    for delta, sent in [(timedelta(0), 3), (MINUTE, 6), (MINUTE, 7)]:
        advance(delta)
        assert len(mailoutbox) == sent
    assert [message.to[0] for message in mailoutbox[1:]] == list(filter(None, addresses))
    last = instance.history.filter(kind="succeeded").last()
    assert (last.message, last.attempt) == ("6 sent, 1 skipped, 0 failed", 1)


def test_external_workers_get_no_more_than_the_rate_however_seldom_they_come(limit):
    publish("charge: topic: charge, limit: psp")
    start(5)
    for delta, count in [(timedelta(0), 2), (timedelta(seconds=30), 0), (timedelta(hours=1), 2), (timedelta(0), 0)]:
        advance(delta)
        assert len(fetch()) == count


def test_an_external_task_holds_its_slot_until_it_is_answered(limit):
    limit(atOnce=2)
    publish("charge: topic: charge, limit: psp")
    start(5)
    advance()
    first, _second = fetch()
    advance(MINUTE)
    assert not fetch()
    outcomes.complete(str(first.id), "w", outcomes.Values())
    advance()
    assert len(fetch()) == 1


def test_a_topic_that_nobody_fetches_does_not_fill_the_limit(limit, delegate):
    calls = delegate("charge")
    publish("charge: topic: charge, limit: psp")
    publish("charge: limit: psp", name="Other")
    start(4)
    advance()
    start(2, "Other")
    advance(timedelta(seconds=15))
    assert len(calls) == 2


def test_what_waits_is_shown_everywhere_and_is_not_overdue(limit, delegate, admin_client):
    limit(rate=2, per="PT1H")
    delegate("charge")
    publish("charge: limit: psp")
    *_, last = start(7)
    advance(timedelta(minutes=10))
    assert health().ok and not Token.objects.overdue()

    (shown,) = admin_client.get("/api/flows/limits/").json()["results"]
    assert (shown["name"], shown["waiting"], round(shown["wait_seconds"] / 60)) == ("psp", 5, 170)
    (step,) = admin_client.get(f"/api/flows/instances/{last.pk}/").json()["steps"]
    assert (step["state"], step["limit"]["name"], step["limit"]["ahead"]) == ("limited", "psp", 4)
    page = admin_client.get("/api/flows/instances/").json()["results"]
    assert [step["limit"]["ahead"] for instance in page for step in instance["steps"]] == [4, 3, 2, 1, 0]
    for path, text in {
        "/api/flows/metrics/": 'flows_limit_waiting{limit="psp"} 5.0',
        "/admin/flows/breaker/": "2 in 1 h",
        "/admin/flows/incident/?list=held": "Waiting for the limit “psp”.",
        f"/admin/flows/processinstance/{last.pk}/change/": "behind 4. About 3 h to go.",
        f"/admin/flows/processdefinition/{ProcessDefinition.objects.get(name='Flow').pk}/change/": "psp: about 3 h",
    }.items():
        assert text in admin_client.get(path).text
    call_command("flows", "status", stdout=(out := StringIO()))
    assert re.search(r"psp +2 in 3600 s +0 +5 +1 +0 +about 2:(49|50)", out.getvalue())


@pytest.mark.parametrize(
    ("step", "refusal"),
    [
        ("noop: limit: pps", "no limit `pps`.*`psp`"),
        ("noop: limit: {key: customer}", "name"),
        ("noop: limit: {name: psp, key: custmer}", "customer"),
        ("noop: limit: {name: psp, key: secret}", "is a secret"),
        ("noop: limit: [psp]", "limit"),
        ("noop: setField: note, value: x, limit: psp", "does nothing on a `setField` step"),
    ],
)
def test_a_bad_limit_is_refused(limit, step, refusal):
    with pytest.raises(DefinitionError, match=refusal):
        publish(step, head="record: Invoice\nvars: [{name: secret, clearAfter: noop}]")


@pytest.mark.parametrize(
    "rule", [{}, {"per": "PT1S"}, {"rate": 0}, {"rate": 1.5}, {"rate": 1, "per": 1}, {"atOnce": True}, {"atonce": 1}]
)
def test_a_bad_setting_fails_the_check(limit, rule):
    limit(**rule)
    assert [problem for problem in run_checks() if 'FLOWS["LIMITS"]["psp"]' in problem.msg]
