"""`notify`, through a real SMTP server."""

from datetime import timedelta

import pytest

import flows
from flows.models import Incident, ProcessInstance
from flows.testing import advance
from tests.servers import free_port
from tests.shop.models import Customer, Invoice, Recipient
from tests.support import fresh, publish

pytestmark = pytest.mark.django_db

DELIVERY = (
    "issue: setField: status, value: issued",
    'tell: notify: {to: customer.email, subject: "Invoice {number}", body: "Dear {customer.name}", outcome: delivery},'
    " retry: {count: 2, every: PT30S}, onError: why",
    "sent: setField: status, value: sent, next: end",
    'why: set: {failureMessage: "{error}", status: failed}',
)


def run(invoice, *steps, **options):
    publish(*steps, **options)
    instance = flows.start("Flow", invoice)
    advance()
    return fresh(instance)


def test_a_send_is_retried_under_one_message_id(invoice, smtp):
    smtp.refusals = 2
    run(invoice, *DELIVERY)
    assert fresh(invoice).delivery == "failed: SMTPDataError: 451 Try again later"
    advance(timedelta(minutes=1))
    assert (fresh(invoice).status, fresh(invoice).delivery) == ("sent", "sent")
    (message,) = smtp.messages
    assert (message["Subject"], message.get_content().strip()) == ("Invoice A-1", "Dear Acme")
    assert [offered["Message-ID"] for offered in smtp.offered] == [message["Message-ID"]] * 3


def test_when_the_server_stays_down_the_invoice_says_why_and_a_chase_starts(invoice, smtp, settings):
    settings.EMAIL_PORT = free_port()
    publish("chase: setField: urgent, value: true", name="Chase", head="trigger: {onNotifyFailed: Invoice}")
    run(invoice, *DELIVERY)
    advance(timedelta(seconds=45))
    assert ProcessInstance.objects.count() == 1
    advance(timedelta(seconds=15))
    stored = fresh(invoice)
    assert (stored.status, stored.urgent) == ("failed", True)
    assert stored.failure_message.startswith("ConnectionRefusedError: [Errno")


def test_no_address_skips_the_step(invoice, smtp):
    Customer.objects.update(email=" ")
    instance = run(invoice, *DELIVERY)
    assert (fresh(invoice).status, fresh(invoice).delivery, smtp.messages) == ("sent", "skipped", [])
    assert "no address" in instance.history.get(step="tell").message


class Silent:
    def __init__(self, **options):
        self.open = self.close = lambda: None

    def send_messages(self, messages):
        return 0


def test_a_backend_that_sends_nothing_fails_the_attempt(invoice, settings):
    settings.EMAIL_BACKEND = f"{__name__}.Silent"
    run(invoice, *DELIVERY)
    assert "nothing was sent" in fresh(invoice).delivery


def test_values_stay_text(invoice, smtp):
    Customer.objects.update(name="<b>{number}</b>\r\nBcc: x@other.example", email='a@x.example; "B; b" <b@x.example>,')
    keys = 'subject: "{customer.name}", body: "{{{customer.name}", html: "<p>{customer.name}</p>", attach: print'
    run(invoice, f'tell: notify: {{to: [customer.email, "@config:BILLING_ADDRESS"], {keys}}}')
    (message,) = smtp.messages
    assert message.recipients == ["a@x.example", "b@x.example", "billing@shop.example"]
    assert (message["Subject"], message["Bcc"]) == ("<b>{number}</b> Bcc: x@other.example", None)
    assert message.get_body(["plain"]).get_content().startswith("{<b>{number}</b>")
    assert message.get_body(["html"]).get_content().startswith("<p>&lt;b&gt;{number}&lt;/b&gt;")
    (attachment,) = message.iter_attachments()
    assert (attachment.get_filename(), attachment.get_content()) == (f"invoice-{invoice.pk}.pdf", b"%PDF Invoice A-1")


@pytest.mark.parametrize("address", ["a@x.example\nBcc: b@x.example", "nobody", "a@x.example, nobody"])
def test_a_value_that_is_no_address_fails_for_good_and_is_named(invoice, smtp, address):
    Customer.objects.update(email=address)
    run(invoice, *DELIVERY)
    assert (fresh(invoice).status, smtp.offered) == ("failed", [])
    assert repr(address) in fresh(invoice).failure_message


def test_links_and_vars_are_filled_in(invoice, mailoutbox):
    body = "{vars.greeting} {appUrl} {inboxUrl} {recordUrl}"
    publish(
        f'tell: notify: {{to: a@x.example, subject: s, body: "{body}"}}',
        head="record: Invoice\nvars: [{name: greeting}]",
    )
    flows.start("Flow", invoice, vars={"greeting": "Hello"})
    advance()
    site = "https://shop.example"
    assert (
        mailoutbox[0].body
        == f"Hello {site} {site}/admin/flows/usertask/ {site}/admin/shop/invoice/{invoice.pk}/change/"
    )


FAN_OUT = (
    'tell: notify: {forEach: Recipient, to: email, subject: "{name} on {record.number}", body: x, outcome: delivery,'
    " attach: [print, recordPrint]}"
)


def test_a_fan_out_gives_each_row_its_own_outcome(invoice, smtp):
    publish("chase: setField: name, value: chased", name="Chase", head="trigger: {onNotifyFailed: Recipient}")
    for email in ("a@x.example", "", "b@refused.example", "c@x.example"):
        Recipient.objects.create(invoice=invoice, name=email[:1], email=email)
    Recipient.objects.create(invoice=Invoice.objects.create(), email="other@x.example")
    instance = run(invoice, FAN_OUT)
    outcomes = [row.delivery.split(":")[0] for row in invoice.recipient_set.order_by("pk")]
    assert outcomes == ["sent", "skipped", "failed", "sent"]
    assert [message["Subject"] for message in smtp.messages] == ["a on A-1", "c on A-1"]
    assert len({message["Message-ID"] for message in smtp.messages}) == 2
    assert [part.get_content() for part in smtp.messages[1].iter_attachments()] == [b"%PDF c", b"%PDF Invoice A-1"]
    assert (instance.state, instance.history.last().message) == ("completed", "2 sent, 1 skipped, 1 failed")
    assert Recipient.objects.get(name="chased").email == "b@refused.example"
    assert not Incident.objects.exists()


def test_a_long_fan_out_uses_one_connection_and_outlasts_the_time_limit(invoice, smtp, settings):
    Recipient.objects.bulk_create(Recipient(invoice=invoice, email=f"{n}@x.example") for n in range(450))
    settings.FLOWS = {"TIME_LIMIT": "PT1S"}
    assert run(invoice, FAN_OUT).state == "completed"
    assert (len({message["To"] for message in smtp.messages}), len(smtp.messages), len(smtp.peers)) == (450, 450, 1)


def test_a_server_that_limits_its_connections_fails_no_row(invoice, smtp):
    accept = smtp.handle_DATA

    async def accept_two(server, session, envelope):
        session.count = getattr(session, "count", 0) + 1
        return "421 Too many messages" if session.count > 2 else await accept(server, session, envelope)

    smtp.handle_DATA = accept_two
    Recipient.objects.bulk_create(Recipient(invoice=invoice, email=f"{n}@x.example") for n in range(5))
    assert run(invoice, FAN_OUT).history.last().message == "5 sent, 0 skipped, 0 failed"
    assert (len(smtp.messages), len(smtp.peers)) == (5, 3)


class Dying:
    """Stands for a worker that is killed during its third send."""

    sent = []

    def __init__(self, **options):
        self.open = self.close = lambda: None

    def send_messages(self, messages):
        self.sent.append(messages[0].to[0])
        if len(self.sent) == 3:
            raise KeyboardInterrupt
        return 1


def test_a_crash_in_a_fan_out_resends_one_message(invoice, settings):
    settings.EMAIL_BACKEND = f"{__name__}.Dying"
    Recipient.objects.bulk_create(Recipient(invoice=invoice, email=f"{n}@x.example") for n in range(4))
    with pytest.raises(KeyboardInterrupt):
        run(invoice, FAN_OUT)
    advance(timedelta(minutes=10))
    assert [address[0] for address in Dying.sent] == list("01223")


def test_a_fan_out_stops_for_a_record_that_is_voided_in_bulk(invoice, mailoutbox, monkeypatch):
    def void_meanwhile(backend, messages):
        mailoutbox.extend(messages)
        return Invoice.objects.update(status="void")

    monkeypatch.setattr("django.core.mail.backends.locmem.EmailBackend.send_messages", void_meanwhile)
    Recipient.objects.bulk_create(Recipient(invoice=invoice, email="a@x.example") for _ in range(250))
    instance = run(invoice, FAN_OUT, head="record: Invoice\nabortOn: {status: [void]}")
    assert (instance.state, len(mailoutbox)) == ("cancelled", 200)
