"""A mail's values are written as a person would write them, in the site's language."""

from datetime import UTC, date, datetime, timedelta

import pytest
from django.utils import translation

import flows
from flows.testing import advance
from tests.shop.models import Document, Invoice
from tests.support import publish

pytestmark = pytest.mark.django_db


def mailed(record, body, outbox, value=None):
    head = f"record: {type(record).__name__}\nvars: [{{name: it}}]"
    publish(f'tell: notify: {{to: a@x.example, subject: s, body: "{body}"}}', head=head)
    flows.start("Flow", record, vars={"it": value})
    with translation.override("fr"):
        advance()
    return outbox[0].body


@pytest.mark.parametrize(
    ("language", "expected"),
    [
        ("en-us", "Sent to customer|Yes|1,234.50|2030|Jan. 2, 2030|Jan. 2, 2030, 3:30 p.m.|"),
        ("de", "Sent to customer|Ja|1.234,50|2030|2. Januar 2030|2. Januar 2030 15:30|"),
    ],
)
def test_fields(settings, mailoutbox, language, expected):
    settings.LANGUAGE_CODE, settings.USE_THOUSAND_SEPARATOR, settings.TIME_ZONE = language, True, "Europe/Berlin"
    dates = {"due_date": date(2030, 1, 2), "sent_at": datetime(2030, 1, 2, 14, 30, 5, tzinfo=UTC)}
    invoice = Invoice.objects.create(status="sent", urgent=True, total="1234.5", reminders=2030, **dates)
    body = "{status}|{urgent}|{total}|{reminders}|{dueDate}|{sentAt}|{failureCode}"
    assert mailed(invoice, body, mailoutbox) == expected


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (False, "No"),
        (1e-07, "0.0000001"),
        (1e22, "10000000000000000000000"),
        (20.0, "20"),
        (["tea", "milk"], "tea, milk"),
        ([{"item": "tea", "paid": True}, {"item": None}], "(item: tea, paid: Yes), (item: )"),
    ],
)
def test_vars(invoice, mailoutbox, value, expected):
    assert mailed(invoice, "{vars.it}", mailoutbox, value) == expected


@pytest.mark.parametrize(
    ("span", "expected"),
    [
        (timedelta(days=1), "1 day"),
        (timedelta(days=2, minutes=90, seconds=1.5), "2 days, 1 hour, 30 minutes, 1.5 seconds"),
        (timedelta(hours=-1), "-1 hour"),
        (timedelta(0), "0 seconds"),
    ],
)
def test_a_length_of_time(mailoutbox, span, expected):
    assert mailed(Document.objects.create(span=span), "{span}", mailoutbox) == expected
