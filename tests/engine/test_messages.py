"""Messages: sending them, waiting for them, and starting by them."""

import uuid
from datetime import timedelta

import pytest
from django.db import transaction
from django.db.models import F

import flows
from errorcodes import Code, EngineError
from flows.models import Incident, Message, ProcessInstance, Token
from flows.operations import health, messages
from flows.testing import advance, assert_path, path_of
from tests.shop.models import Invoice
from tests.support import fresh, one_batch, publish

pytestmark = pytest.mark.django_db

HEAD = "record: Invoice\nvars: [{name: paymentId}, {name: payment}]"
SETTLED = "settled wait: message: settled, key: vars.paymentId, into: payment"
EXPIRING = (f"{SETTLED}, expire: {{after: PT1H, then: late}}", "paid end", "late end")


def start(payment_id="p1", **values):
    instance = flows.start("Flow", Invoice.objects.create(**values), {"paymentId": payment_id})
    advance()
    return instance


def untaken():
    return list(messages.untaken().order_by("pk").values_list("name", "key"))


def test_a_wait_takes_only_the_message_with_its_name_and_key():
    publish(SETTLED, head=HEAD)
    instance = start()
    flows.send("settled", "p2")
    flows.send("refunded", "p1")
    advance()
    assert fresh(instance).activity == "waiting"
    sent = flows.send("settled", "p1", {"status": "paid"})
    advance()
    assert (fresh(instance).state, fresh(instance).vars["payment"]) == ("completed", {"status": "paid"})
    assert (fresh(sent).instance, fresh(sent).payload) == (instance, None)
    assert untaken() == [("settled", "p2"), ("refunded", "p1")]


def test_a_webhook_that_comes_before_the_charge_has_committed_is_not_lost(invoice, delegate):
    delegate("charge", lambda step: step.vars.update(paymentId="p1"))
    publish("charge: delegate: charge, produces: [paymentId]", *EXPIRING, head=HEAD)
    instance = flows.start("Flow", invoice)
    flows.pause("Flow")
    flows.send("settled", "p1")
    advance(timedelta(hours=2))
    assert untaken() == [("settled", "p1")]
    flows.resume("Flow")
    advance()
    assert_path(instance, "charge", "settled", "paid")
    assert untaken() == []


def test_a_message_is_rolled_back_with_its_senders_transaction():
    publish("noop:", head="trigger: {onMessage: order}")
    with transaction.atomic():
        flows.send("order", "1")
        transaction.set_rollback(True)
    assert not Message.objects.exists() and not ProcessInstance.objects.exists()


def test_each_message_ends_one_wait_the_oldest_first():
    publish(SETTLED, head=HEAD)
    instances = [start() for _ in range(3)]
    flows.send("settled", "p1", 1)
    advance()
    assert [fresh(each).vars.get("payment") for each in instances] == [1, None, None]
    for payload in (2, 3, 4):
        flows.send("settled", "p1", payload)
    advance()
    assert [fresh(each).vars["payment"] for each in instances] == [1, 2, 3]
    assert fresh(start()).vars["payment"] == 4


def test_a_loop_takes_its_messages_in_order(delegate):
    calls = delegate("book")
    publish(SETTLED, "book: delegate: book, next: settled", head=HEAD)
    for payload in ("a", "b", "c"):
        flows.send("settled", "p1", payload)
    start()
    assert [step.vars["payment"] for step in calls] == ["a", "b", "c"]


def test_a_message_whose_wait_is_cancelled_goes_to_the_next():
    publish(SETTLED, head=HEAD)
    first, second = start(), start()
    flows.send("settled", "p1")
    one_batch(10)
    flows.cancel(first)
    advance(timedelta(seconds=6))
    assert (fresh(first).state, fresh(second).state) == ("cancelled", "completed")


def test_a_flow_that_aborts_takes_no_message():
    publish(SETTLED, head=f"{HEAD}\nabortOn: {{status: [void]}}")
    instance = start()
    Invoice.objects.update(status="void")
    flows.send("settled", "p1")
    advance(timedelta(seconds=6))
    assert (fresh(instance).state, untaken()) == ("cancelled", [("settled", "p1")])


@pytest.mark.parametrize(("first", "path", "left"), [("message", "paid", 0), ("expiry", "late", 1)])
def test_a_late_worker_goes_by_which_came_first(first, path, left):
    publish(*EXPIRING, head=HEAD)
    instance = start()
    if first == "message":
        flows.send("settled", "p1")
    Token.objects.update(since=F("since") - 7200, due=F("due") - 7200)
    Message.objects.update(sent=F("sent") - 7200)
    if first == "expiry":
        flows.send("settled", "p1")
    advance()
    assert_path(instance, "settled", path)
    assert len(untaken()) == left


@pytest.mark.parametrize(
    ("args", "payment_id", "key"),
    [
        ("", None, "A-1"),
        (", key: customer.name", None, "Acme"),
        (", key: paymentId", 7, "7"),
        (", key: paymentId", "7", 7),
        (", key: vars.paymentId.ids.1", {"ids": ["x", str(uuid.UUID(int=1))]}, uuid.UUID(int=1)),
    ],
)
def test_the_key_is_the_business_key_a_path_or_a_var(invoice, args, payment_id, key):
    publish(f"w wait: message: settled{args}", head=HEAD)
    instance = flows.start("Flow", invoice, {"paymentId": payment_id}, business_key="A-1")
    flows.send("settled", key)
    advance()
    assert fresh(instance).state == "completed"


def test_a_wait_follows_its_key_field(invoice):
    publish("w wait: message: settled, key: number")
    instance = flows.start("Flow", invoice)
    flows.send("settled", "B-2")
    advance()
    invoice.number = "B-2"
    invoice.save()
    advance()
    assert fresh(instance).state == "completed"


@pytest.mark.parametrize(("value", "cause"), [(None, "is empty"), ({"a": 1}, "is not a whole number, or text")])
def test_a_key_that_no_message_could_have_is_an_incident(value, cause):
    publish(SETTLED, head=HEAD)
    assert f"The var paymentId {cause}" in start(value).incidents.open().get().message


def test_a_payload_that_does_not_fit_is_an_incident_and_is_not_lost(invoice):
    publish("w wait: message: settled, into: payment", head=HEAD)
    flows.start("Flow", invoice, {"paymentId": "x" * 200_000})
    flows.send("settled", invoice.pk, "y" * 200_000)
    advance(timedelta(seconds=6))
    assert "256 KB" in Incident.objects.open().get().message
    assert messages.untaken().get().payload == "y" * 200_000


def test_conditions_and_templates_read_into_the_payload(mailoutbox):
    mail = 'to: a@example.com, subject: "{payment.status} {vars.payment.lines.0.net}", body: "[{payment.no.such}]"'
    publish(
        SETTLED,
        "check decision: if: \"payment.status == 'paid' && vars.payment.lines.0.net > 5 && payment.x.y == null\""
        ", then: tell, else: end",
        f"tell: notify: {{{mail}}}",
        head=HEAD,
    )
    for number, payload in enumerate([{"status": "paid", "lines": [{"net": 6}]}, {"status": "open"}, "text", None]):
        flows.send("settled", number, payload)
        assert fresh(start(number)).state == "completed"
    assert [(mail.subject, mail.body) for mail in mailoutbox] == [("paid 6", "[]")]


def test_an_idempotency_key_sends_once():
    publish("noop:", head="trigger: {onMessage: order}")
    first = flows.send("order", "1", {"a": 1, "b": 2}, "evt")
    assert flows.send("order", 1, {"b": 2, "a": 1}, "evt") == first
    assert ProcessInstance.objects.count() == 1
    for key, payload in (("2", {"a": 1, "b": 2}), ("1", None)):
        with pytest.raises(EngineError, match="another key or payload") as refusal:
            flows.send("order", key, payload, "evt")
        assert refusal.value.code == Code.WRONG_STATE
    assert flows.send("order", "1", None, "evt", by="someone else") != first


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("", "1"), "name must be"),
        ((None, "1"), "name must be"),
        (("m" * 101, "1"), "name must be"),
        (("m", None), "key must be"),
        (("m", ""), "key must be"),
        (("m", "a\0"), "key must be"),
        (("m", 1.5), "key must be"),
        (("m", "k" * 256), "key must be"),
        (("m", "1", {"when": timedelta(0)}), "payload is not JSON"),
        (("m", "1", "\ud800"), "not Unicode"),
        (("m", "1", "x" * 300_000), "256 KB"),
        (("m", "1", None, 5), "idempotency key must be"),
    ],
)
def test_a_message_that_makes_no_sense_is_refused(arguments, cause):
    with pytest.raises(EngineError, match=cause) as refusal:
        flows.send(*arguments)
    assert (refusal.value.code, Message.objects.count()) == (Code.INVALID_INPUT, 0)


def test_every_message_starts_each_process_that_it_triggers():
    for name in ("One", "Two", "Off"):
        publish("noop:", name=name, head="trigger: {onMessage: order, into: order}\nvars: [{name: order}]")
    flows.switch("Off", on=False)
    sent = [flows.send("order", "7", {"lines": lines}) for lines in (1, 2)]
    started = ProcessInstance.objects.order_by("pk").values_list("process", "business_key", "vars__order__lines")
    assert list(started) == [("One", "7", 1), ("Two", "7", 1), ("One", "7", 2), ("Two", "7", 2)]
    assert (untaken(), [fresh(each).payload for each in sent]) == ([], [None, None])


def test_a_trigger_does_not_take_a_message_from_its_wait():
    publish("noop:", name="Audit", head="trigger: {onMessage: settled}")
    publish(SETTLED, head=HEAD)
    flows.send("settled", "p1", "early")
    advance()
    assert fresh(start()).vars["payment"] == "early"
    assert ProcessInstance.objects.filter(process="Audit").count() == 1


def test_a_trigger_finds_its_record_by_the_key_even_if_that_comes_a_little_later():
    head = 'record: Invoice\ntrigger: {onMessage: paid, businessKey: number, when: "total > 0"}'
    publish("a: setField: status, value: paid", head=head)
    Invoice.objects.bulk_create([Invoice(number="A", total=1), Invoice(number="free")])
    for key in ("A", "free", "B", "never"):
        flows.send("paid", key)
    advance(timedelta(minutes=1))
    Invoice.objects.create(number="B", total=1)
    advance(timedelta(minutes=11))
    assert set(Invoice.objects.filter(status="paid").values_list("number", flat=True)) == {"A", "B"}
    assert untaken() == [("paid", "free"), ("paid", "never")]
    assert not Message.objects.filter(due__isnull=False).exists()


@pytest.mark.parametrize(("keep", "days", "state"), [({}, 6, "completed"), ({}, 8, "running"), (None, 99, "completed")])
def test_a_message_is_kept_for_seven_days(settings, caplog, keep, days, state):
    settings.FLOWS = {"MESSAGE_KEEP": None} if keep is None else keep
    publish(SETTLED, head=HEAD)
    flows.send("settled", "p1")
    advance(timedelta(days=days))
    assert fresh(start()).state == state
    assert ("settled that nothing had taken: 1" in caplog.text) == (state == "running")


def test_a_message_that_no_worker_has_seen_is_overdue_and_is_not_pruned():
    flows.send("settled", "p1")
    Message.objects.update(sent=F("sent") - 10 * 86400, due=F("due") - 10 * 86400)
    assert (messages.prune(), health.health().ok) == (0, False)
    advance()
    assert (messages.prune(), health.health().ok) == (1, True)


def test_a_migrated_wait_listens_for_its_new_message():
    publish(SETTLED, head=HEAD)
    instance = start()
    publish("captured wait: message: captured, key: paymentId", head=HEAD)
    flows.migrate(instance, steps={"settled": "captured"})
    flows.send("settled", "p1")
    advance()
    assert fresh(instance).activity == "waiting"
    flows.send("captured", "p1")
    advance()
    assert (path_of(instance), untaken()) == (["captured"], [("settled", "p1")])


def test_a_message_that_cannot_be_delivered_holds_up_no_other(caplog):
    publish(SETTLED, head=HEAD)
    instance = start()
    broken = Message.objects.create(kind="start", process="Flow", payload={"event": 5}, sent=0, due=0)
    flows.send("settled", "p1")
    advance()
    assert fresh(instance).state == "completed"
    assert fresh(broken).due > 0 and "could not be delivered" in caplog.text
    assert messages.oldest_undelivered() > 600
