"""Composes and sends the mail of a `notify` step."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from email.utils import formataddr, getaddresses, parseaddr
from functools import cached_property
from smtplib import SMTPRecipientsRefused, SMTPServerDisconnected
from typing import Any

from django.conf import settings
from django.core import mail
from django.core.mail import EmailMultiAlternatives
from django.db.models import Model
from django.utils.html import escape

from errorcodes import EngineError
from flows.db import write_lock
from flows.engine.calls import timeouts
from flows.engine.calls.claims import Claim
from flows.exceptions import InvalidInput
from flows.language.graph import Notify
from flows.notify.templates import Filler
from flows.records.rows import Rows
from flows.registry import registry
from flows.state import Report

_ADDRESS = re.compile(r"[^\s@]+@[^\s@]+")
_SEMICOLON_OR_QUOTED = re.compile(r'("(?:[^"\\]|\\.)*")|;')
_CLOSING_SECONDS = 5
_CLOSING_CHANNEL = 421


def send(claim: Claim, call: Notify) -> Report:
    """Returns what goes into the attempt's report."""
    with Mailer(claim, call) as mailer:
        if mailer.send(Rows(), claim.record, claim.token.visit):
            return {"outcome": "sent"}
    return {"outcome": "skipped", "note": "Skipped: there is no address to send to."}


class Mailer:
    """Sends a step's messages over one connection, which it opens anew when that has failed."""

    def __init__(self, claim: Claim, call: Notify) -> None:
        self._claim = claim
        self._call = call
        self._connection: Any = None

    def __enter__(self) -> Mailer:
        return self

    def __exit__(self, *exception: object) -> None:
        self._close()

    def send(self, rows: Rows, row: Model | None, message_id: str) -> bool:
        """Send the message for the record, or for a fan-out's row. False if there is no address."""
        try:
            with write_lock.released(), timeouts.time_limit(self._claim.time_limit):
                message = self._compose(rows, row, message_id)
                if message is None:
                    return False
                self._deliver(message)
        except SMTPRecipientsRefused:
            raise
        except Exception:
            self._close()
            raise
        return True

    def _deliver(self, message: EmailMultiAlternatives) -> None:
        is_reused = self._connection is not None
        if not is_reused:
            # Django 6.1 has replaced `get_connection`.
            self._connection = mail.mailers.default if hasattr(mail, "mailers") else mail.get_connection()
            self._connection.open()
        try:
            sent = self._connection.send_messages([message])
        except OSError as error:
            if not (is_reused and _is_hang_up(error)):
                raise
            # Servers limit the messages on one connection. That is no failure of this row's.
            self._connection = None
            self._deliver(message)
        else:
            if not sent:
                raise EngineError("The mail backend reported that nothing was sent.")

    def _close(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            # What was accepted is sent, however the goodbye goes.
            with (
                write_lock.released(),
                suppress(Exception),
                timeouts.time_limit(min(self._claim.time_limit, _CLOSING_SECONDS)),
            ):
                connection.close()

    def _compose(self, rows: Rows, row: Model | None, message_id: str) -> EmailMultiAlternatives | None:
        call, claim = self._call, self._claim
        filler = Filler(rows=rows, instance=claim.instance, record=claim.record, row=row)
        to = list(dict.fromkeys(address for part in call.to for address in _addresses(filler.value(part))))
        if not to:
            return None
        domain = parseaddr(settings.DEFAULT_FROM_EMAIL)[1].rpartition("@")[2].encode("idna").decode() or "localhost"
        message = EmailMultiAlternatives(
            subject=" ".join(filler.fill(call.subject).splitlines()).strip(),
            body=filler.fill(call.body),
            to=to,
            headers={"Message-ID": f"<{message_id}@{domain}>"},
        )
        if call.html:
            message.attach_alternative(filler.fill(call.html, escape), "text/html")
        for attachment in call.attach:
            message.attach(*(_document(row) if attachment == "print" else self._record_document))
        return message

    @cached_property
    def _record_document(self) -> tuple[Any, ...]:
        return _document(self._claim.record)


def _is_hang_up(error: OSError) -> bool:
    replies = [code for code, _text in getattr(error, "recipients", {}).values()] + [getattr(error, "smtp_code", None)]
    return isinstance(error, SMTPServerDisconnected | ConnectionError) or _CLOSING_CHANNEL in replies


def _document(row: Model | None) -> tuple[Any, ...]:
    registration = None if row is None else registry.registration_of(type(row))
    assert row is not None and registration is not None and registration.document is not None
    made = registration.document(row)
    if isinstance(made, bytes):
        return f"{row._meta.model_name}-{row.pk}.pdf", made, "application/pdf"
    if not isinstance(made, tuple | list) or len(made) not in (2, 3):
        raise InvalidInput(
            f"The document function of {row._meta.object_name} must return a PDF's bytes,"
            f" or (file name, content, media type), not a {type(made).__name__}."
        )
    return " ".join(str(made[0]).splitlines()), *made[1:]


def _addresses(value: Any) -> Iterator[str]:
    if isinstance(value, list | tuple):
        for member in value:
            yield from _addresses(member)
        return
    text = "" if value is None else str(value).strip()
    listed = _SEMICOLON_OR_QUOTED.sub(lambda found: found[1] or ",", text).strip(", ")
    if len(listed.splitlines()) > 1:
        raise InvalidInput(f"An address cannot hold a line break: {text[:200]!r}.")
    found = [(name, address) for name, address in getaddresses([listed]) if name or address]
    if (listed and not found) or not all(_ADDRESS.fullmatch(address) for _name, address in found):
        raise InvalidInput(f"This is not an email address, or a list of them: {text[:200]!r}.")
    yield from (formataddr(pair) if pair[0] else pair[1] for pair in found)
