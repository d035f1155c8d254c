"""Hands messages to the site's mail backend, and finds out which recipients were refused."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from smtplib import SMTP, SMTPRecipientsRefused, SMTPServerDisconnected
from typing import Any

from django.core import mail
from django.utils.encoding import force_str

from errorcodes import EngineError
from flows.notify.composing import Message
from flows.state import Refusals

_CLOSING_CHANNEL = 421
#: django-anymail's words for a recipient that a mail service did not take, each with the SMTP reply that it amounts to.
_SERVICE_REPLIES = {"rejected": 550, "invalid": 553, "failed": 451}


class Transport:
    """One connection, opened when it is first needed."""

    def __init__(self) -> None:
        self._backend: Any = None

    @property
    def is_open(self) -> bool:
        return self._backend is not None

    def send(self, message: Message) -> tuple[list[str], Refusals]:
        """Return the mailboxes that took the message, and those that were refused."""
        is_reused = self.is_open
        if not is_reused:
            # Django 6.1 has replaced `get_connection`.
            self._backend = mail.mailers.default if hasattr(mail, "mailers") else mail.get_connection()
            self._backend.open()
        refused: Refusals = {}
        try:
            with _watching_smtp(self._backend, message, refused):
                count = self._backend.send_messages([message])
        except Exception as error:
            if _is_hang_up(error):
                if not is_reused:
                    raise
                # Servers limit the messages on one connection. That is no failure of this message.
                self._backend = None
                return self.send(message)
            refused |= _refused_by_service(message)
            if not refused:
                raise
            return [], refused
        # Some backends return no count.
        if count == 0:
            raise EngineError("The mail backend reported that nothing was sent.")
        refused |= _refused_by_service(message)
        return [mailbox for mailbox in message.mailboxes if mailbox not in refused], refused

    def close(self) -> None:
        backend, self._backend = self._backend, None
        backend.close()


@contextmanager
def _watching_smtp(backend: Any, message: Message, refused: Refusals) -> Iterator[None]:
    """Collect the server's refusals. smtplib raises only if all are refused, and Django drops what it returns."""
    smtp = getattr(backend, "connection", None)
    if not isinstance(smtp, SMTP):
        yield
        return
    sendmail = smtp.sendmail

    def watched(sender: str, envelope: list[str], *args: Any, **kwargs: Any) -> Any:
        def collect(replies: dict[str, tuple[int, bytes]]) -> Any:
            # Django has encoded the addresses, and kept their order.
            ours = dict(zip(envelope, message.mailboxes, strict=False))
            for address, (code, text) in replies.items():
                refused[ours.get(address, address)] = code, force_str(text, errors="replace").replace("\0", "")
            return replies

        try:
            return collect(sendmail(sender, envelope, *args, **kwargs))
        except SMTPRecipientsRefused as error:
            collect(error.recipients)
            raise

    vars(smtp)["sendmail"] = watched
    try:
        yield
    finally:
        del vars(smtp)["sendmail"]


def _refused_by_service(message: Message) -> Refusals:
    reported = getattr(getattr(message, "anymail_status", None), "recipients", {})
    statuses = {address.lower(): each.status for address, each in reported.items()}
    return {
        mailbox: (_SERVICE_REPLIES[status], f"The mail service says: {status}")
        for mailbox in message.mailboxes
        if (status := statuses.get(mailbox.lower())) in _SERVICE_REPLIES
    }


def _is_hang_up(error: Exception) -> bool:
    replies = [code for code, _text in error.recipients.values()] if isinstance(error, SMTPRecipientsRefused) else []
    replies.append(getattr(error, "smtp_code", 0))
    return isinstance(error, SMTPServerDisconnected | ConnectionError) or _CLOSING_CHANNEL in replies
