"""Each recipient gets a step's mail once, or the step fails and names them. Through a real SMTP server."""

from datetime import timedelta

import pytest
from django.core import mail
from django.core.mail.backends import locmem
from django.db.models.signals import post_save

import flows
from flows.engine.calls import claims
from flows.models import Incident, ProcessInstance
from flows.notify.transport import Transport
from flows.testing import advance
from tests.engine.test_mail import FAN_OUT, run
from tests.shop.models import Customer, Recipient
from tests.support import fresh

pytestmark = pytest.mark.django_db

TELL = "tell: notify: {to: customer.email, subject: s, body: b}, retry: {count: 3, every: PT1M}"
ROUTED = (f"{TELL}, onError: why, next: end", 'why: setField: failureMessage, value: "{error}"')
HOUR = timedelta(hours=1)
A, B, C = "a@x.example", "b@x.example", "c@x.example"


@pytest.fixture
def server(smtp, invoice):
    """Gives a recipient the `replies` that are listed for it, in turn, and then accepts it."""
    smtp.replies, smtp.asked, accept = {}, [], smtp.handle_RCPT

    async def answer(server, session, envelope, address, options):
        smtp.asked.append(address)
        if replies := smtp.replies.get(address):
            return replies.pop(0)
        return await accept(server, session, envelope, address, options)

    smtp.handle_RCPT = answer
    Customer.objects.update(email=f"{A}, Bea <{B}>, {C}")
    return smtp


def envelopes(server):
    return [message.recipients for message in server.messages]


def story(instance):
    return list(instance.history.filter(step="tell").values_list("kind", "message"))


def test_a_recipient_who_is_put_off_fails_the_attempt_and_alone_gets_the_retry(invoice, server):
    server.replies = {B: ["450 Busy"] * 2}
    instance = run(invoice, TELL)
    advance(HOUR)
    assert envelopes(server) == [[A, C], [B]]
    assert len({(message["Message-ID"], message["To"]) for message in server.messages}) == 1
    failed = ("failed", f"SMTPRecipientsRefused: 450 Busy ({B})")
    assert story(instance) == [("noted", f"Mailed {A}, {C}."), failed, failed, ("succeeded", f"Mailed {A}, {C}, {B}.")]


@pytest.mark.parametrize("to", [B, f"{A}, {B}"])
def test_a_5xx_is_not_retried(invoice, server, to):
    Customer.objects.update(email=to)
    server.replies = {B: ["550 No such mailbox"]}
    run(invoice, *ROUTED)
    assert fresh(invoice).failure_message == f"SMTPRecipientsRefused: 550 No such mailbox ({B})"


def test_with_both_kinds_one_is_retried_and_the_other_waits_for_an_operator(invoice, server):
    server.replies = {B: ["450 Busy"], C: ["550 No such mailbox"]}
    instance = run(invoice, TELL)
    advance(HOUR)
    assert server.asked == [A, B, C, B]
    assert Incident.objects.open().get().message == f"SMTPRecipientsRefused: 550 No such mailbox ({C})"
    flows.retry(instance)
    advance()
    assert (envelopes(server), fresh(instance).state) == ([[A], [B], [C]], "completed")


def test_a_rerun_mails_only_the_corrected_address(invoice, server):
    server.replies = {B: ["550 No such mailbox"] * 2}
    instance = run(invoice, *ROUTED)
    flows.rerun(instance)
    advance()
    Customer.objects.update(email=f"Ann <a@X.Example>, bea@x.example, {C}")
    flows.rerun(instance)
    advance()
    assert envelopes(server) == [[A, C], ["bea@x.example"]]
    assert story(instance)[-1] == ("succeeded", f"Mailed {A}, {C}, bea@x.example.")


def test_nobody_counts_as_mailed_when_the_message_itself_is_refused(invoice, server):
    server.replies, server.refusals = {B: ["450 Busy"]}, 1
    instance = run(invoice, TELL)
    assert story(instance) == [("failed", "SMTPDataError: 451 Try again later")]
    advance(HOUR)
    assert envelopes(server) == [[A, B, C]]


def test_a_step_that_is_reached_again_mails_everyone_again(invoice, server):
    server.replies = {B: ["450 Busy"]}
    run(invoice, TELL, "hold wait: after: PT40M, next: tell")
    advance(HOUR)
    assert envelopes(server) == [[A, C], [B], [A, B, C]]


@pytest.mark.parametrize(("replies", "expected"), [({}, [[A, B, C]]), ({B: ["450 Busy"]}, [[A, C], [B]])])
def test_a_worker_that_dies_before_its_report_has_not_mailed_in_vain(invoice, server, monkeypatch, replies, expected):
    def die(*args, **kwargs):
        raise KeyboardInterrupt

    server.replies = replies
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(claims, "report", die)
        run(invoice, TELL)
    advance(HOUR)
    assert envelopes(server) == expected
    assert ProcessInstance.objects.get().state == "completed"


def test_a_refused_address_is_named_as_it_was_written(invoice, server):
    Customer.objects.update(email=f"{A}, Büro <post@gärten.example>")
    server.replies = {"post@xn--grten-gra.example": ["550 Unknown"]}
    run(invoice, *ROUTED)
    assert fresh(invoice).failure_message == "SMTPRecipientsRefused: 550 Unknown (post@gärten.example)"


@pytest.mark.parametrize(
    "address",
    [
        "Front Desk <post@gärten.example>",
        "post@gärten.example",
        '"Müller, Jörg" <j@x.example>',
        "Jörg Müller <j@x.example>",
        '"john doe"@x.example',
        "o'neil+tag@x.example",
        "ops@mailhost",
        "ops@[127.0.0.1]",
    ],
)
@pytest.mark.parametrize("is_literal", [False, True])
def test_an_address_goes_where_send_mail_would_send_it(invoice, server, address, is_literal):
    mail.send_mail("s", "b", None, [address])
    Customer.objects.update(email=address)
    literal = "'" + address.replace("'", "''") + "'"
    run(invoice, TELL.replace("customer.email", literal) if is_literal else TELL)
    theirs, ours = server.messages
    assert (ours.recipients, ours["To"].addresses) == (theirs.recipients, theirs["To"].addresses)


def test_a_definition_may_list_addresses_on_several_lines(invoice, server):
    run(invoice, TELL.replace("customer.email", f'"{A},\\n  {B}\\n"'))
    assert envelopes(server) == [[A, B]]


def test_a_setting_may_name_local_mailboxes_and_pairs(invoice, server, settings):
    settings.BILLING_ADDRESS = ["root", ("Ann", A), f"{B} <{B}>"]
    run(invoice, TELL.replace("customer.email", '"@config:BILLING_ADDRESS"'))
    assert envelopes(server) == [["root", A, B]]


@pytest.mark.parametrize(
    "text", [f"{A} {B}", f"Ann {A}", "a@b@c", "(none)", "<>", '"' * 100_000, "a " * 100_000], ids=lambda text: text[:30]
)
def test_text_that_is_no_list_of_addresses_mails_nobody(invoice, server, text):
    invoice.note = text
    invoice.save()
    run(invoice, TELL.replace("customer.email", "note"))
    assert "not an email address" in Incident.objects.open().get().message and server.asked == []


class Countless(locmem.EmailBackend):
    def send_messages(self, messages):
        super().send_messages(messages)


def test_a_backend_that_returns_no_count_has_sent(invoice, settings, mailoutbox):
    settings.EMAIL_BACKEND = f"{__name__}.Countless"
    assert (run(invoice, TELL).state, len(mailoutbox)) == ("completed", 1)


def test_a_fan_outs_row_fails_by_name_and_the_history_says_who_was_mailed(invoice, server):
    server.replies = {B: ["450 Busy"]}
    shared = Recipient.objects.create(invoice=invoice, email=f"{A}, {B}")
    Recipient.objects.bulk_create(Recipient(invoice=invoice, email=f"{n}@x.example") for n in range(60))
    notes = [message for _kind, message in story(run(invoice, FAN_OUT))]
    assert fresh(shared).delivery == f"failed: SMTPRecipientsRefused: 450 Busy ({B})"
    named = [each for note in notes if note.startswith("Mailed ") for each in note[7:-1].split(", ")]
    assert named == [address for envelope in envelopes(server) for address in envelope] and len(named) == 61
    assert len(notes) == 4


@pytest.mark.parametrize("trouble", [RuntimeError, KeyboardInterrupt])
def test_a_fan_out_resends_nothing_when_a_rows_own_save_fails_or_dies(invoice, server, trouble):
    def fail(instance, **kwargs):
        if instance.email == B:
            raise trouble

    Recipient.objects.bulk_create(Recipient(invoice=invoice, email=address) for address in (A, B, C))
    post_save.connect(fail, Recipient)
    try:
        instance = run(invoice, FAN_OUT)
        advance(HOUR)
        assert flows.retry(instance).done
    except KeyboardInterrupt:
        instance = ProcessInstance.objects.get()
    finally:
        post_save.disconnect(fail, Recipient)
    advance(HOUR)
    assert envelopes(server) == [[A], [B], [C]]
    assert list(Recipient.objects.values_list("delivery", flat=True)) == ["sent"] * 3
    assert story(instance)[-1] == ("succeeded", "3 sent, 0 skipped, 0 failed")
    assert all(sum(each in note for _kind, note in story(instance)) == 1 for each in (A, B, C))


@pytest.mark.parametrize("step", [TELL, FAN_OUT])
def test_a_mail_that_goes_out_as_its_instance_is_cancelled_is_in_the_history(invoice, server, monkeypatch, step):
    def send_and_cancel(transport, message, send=Transport.send):
        flows.cancel(ProcessInstance.objects.get())
        return send(transport, message)

    monkeypatch.setattr(Transport, "send", send_and_cancel)
    Customer.objects.update(email=A)
    Recipient.objects.bulk_create(Recipient(invoice=invoice, email=address) for address in (A, B))
    instance = run(invoice, step)
    assert envelopes(server) == [[A]] and ("noted", f"Mailed {A}.") in story(instance)
