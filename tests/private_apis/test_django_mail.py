"""What we rely on in Django's mail and formatting that it does not document."""

from smtplib import SMTP

import pytest
from django.core import mail
from django.utils import formats, translation
from django.utils.encoding import punycode
from django.utils.timesince import TIME_STRINGS


def test_the_smtp_backend_calls_sendmail_on_its_connection_with_the_recipients_in_order(smtp):
    """flows/notify/transport.py"""
    envelopes = []
    with mail.mailers.default if hasattr(mail, "mailers") else mail.get_connection() as backend:
        assert isinstance(backend.connection, SMTP)
        backend.connection.sendmail = lambda sender, envelope, text: envelopes.append(envelope)
        backend.send_messages([mail.EmailMessage(to=["z@x.example", "a@gärten.example"])])
    assert envelopes == [["z@x.example", "a@xn--grten-gra.example"]]


def test_a_to_among_extra_headers_replaces_the_header_and_not_the_recipients():
    """flows/notify/composing.py"""
    message = mail.EmailMessage(to=["a@x.example"])
    message.extra_headers = {"To": "b@x.example"}
    assert (message.message().get_all("To"), message.recipients()) == (["b@x.example"], ["a@x.example"])


def test_punycode():
    """flows/notify/composing.py"""
    assert punycode("gärten.example") == "xn--grten-gra.example"


@pytest.mark.parametrize(("unit", "text"), [("day", "2 Tage"), ("hour", "2 Stunden"), ("minute", "2 Minuten")])
def test_time_strings_are_translated_plurals(unit, text):
    """flows/notify/wording.py"""
    with translation.override("de"):
        assert TIME_STRINGS[unit] % {"num": 2} == text


def test_localize_writes_a_value_as_a_template_would():
    """flows/notify/wording.py"""
    with translation.override("de"):
        assert formats.localize(1.5) == "1,5"
