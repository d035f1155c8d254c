"""Makes the message of a `notify` step, for the record or for one row of a fan-out."""

from __future__ import annotations

import copy
from collections.abc import Collection, Iterator
from email.headerregistry import Address
from email.utils import parseaddr
from functools import cached_property
from typing import Any

from django.conf import settings
from django.core.mail import EmailMultiAlternatives
from django.db.models import Model
from django.utils import translation
from django.utils.encoding import punycode
from django.utils.html import escape

from flows.engine.calls.claims import Claim
from flows.exceptions import InvalidInput
from flows.language import addresses
from flows.language.graph import Notify, SettingValue
from flows.notify.templates import Filler
from flows.records.rows import Rows
from flows.registry import registry


class Message(EmailMultiAlternatives):
    """Sets headers only in the MIME text. A backend that calls an API may refuse them among `extra_headers`."""

    mime_headers: dict[str, str]
    #: The mailbox of each address in `to`.
    mailboxes: list[str]

    def message(self, *args: Any, **kwargs: Any) -> Any:
        whole = copy.copy(self)
        whole.extra_headers = self.mime_headers | self.extra_headers
        return super(Message, whole).message(*args, **kwargs)


class Composer:
    def __init__(self, claim: Claim, call: Notify) -> None:
        self._claim = claim
        self._call = call

    def recipients(self, rows: Rows, row: Model | None) -> dict[str, str]:
        """Return each recipient's mailbox, with its whole address."""
        filler, found = self._filler(rows, row), dict[str, str]()
        for part in self._call.to:
            # In a record, a bare word is more likely "none" than a local mailbox.
            for address in _addresses(filler.value(part), local=isinstance(part, SettingValue)):
                found.setdefault(addresses.mailbox(address), str(address))
        return found

    def message(
        self, rows: Rows, row: Model | None, key: str, everyone: dict[str, str], to: Collection[str]
    ) -> Message:
        """Make the message for the mailboxes in `to`. It has the same Message-ID and To header on every attempt."""
        call, filler = self._call, self._filler(rows, row)
        with translation.override(settings.LANGUAGE_CODE):
            message = Message(
                subject=" ".join(filler.fill(call.subject).splitlines()).strip(),
                body=filler.fill(call.body),
                to=[everyone[mailbox] for mailbox in to],
            )
            if call.html:
                message.attach_alternative(filler.fill(call.html, escape), "text/html")
            for attachment in call.attach:
                message.attach(*(_document(row) if attachment == "print" else self._record_document))
        domain = punycode(parseaddr(str(settings.DEFAULT_FROM_EMAIL))[1].rpartition("@")[2]) or "localhost"
        message.mailboxes, message.mime_headers = list(to), {"Message-ID": f"<{key}@{domain}>"}
        if len(to) < len(everyone):
            message.mime_headers["To"] = ", ".join(everyone.values())
        return message

    def _filler(self, rows: Rows, row: Model | None) -> Filler:
        return Filler(rows=rows, instance=self._claim.instance, record=self._claim.record, row=row)

    @cached_property
    def _record_document(self) -> tuple[Any, ...]:
        return _document(self._claim.record)


def _addresses(value: Any, *, local: bool) -> Iterator[Address]:
    for member in value if isinstance(value, list | tuple | set | frozenset) else [value]:
        if isinstance(member, list | tuple):
            # It may be a pair of a name and an address, as in ADMINS.
            is_pair = len(member) == 2 and "@" not in str(member[0])
            yield from _addresses(member[1] if is_pair else member, local=local)
        elif member is not None:
            try:
                yield from addresses.parse(str(member), local=local)
            except ValueError as error:
                raise InvalidInput(str(error)) from None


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
