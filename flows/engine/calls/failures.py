"""Turns an exception into a Failure, whose message names the cause, masks secrets and is safe to store."""

from __future__ import annotations

import json
import re
import traceback
from collections.abc import Iterable, Iterator
from smtplib import SMTPRecipientsRefused, SMTPResponseException
from typing import Any
from urllib.parse import quote, quote_plus

from django.core.exceptions import ValidationError
from django.db import Error as DatabaseError
from django.utils.encoding import force_str

import errorcodes
from flows.engine.calls.retries import Failure, FailureKind
from flows.exceptions import (
    BusinessError,
    ClaimLost,
    InvalidInput,
    MissingCode,
    PermanentError,
    RetryAfter,
    WorkerLost,
)
from flows.models.instances import MASK

MESSAGE_LENGTH = 2000
TRACEBACK_LENGTH = 20_000
_LONGEST_CHAIN = 20
#: A piece of a secret that is this long is masked.
_FRAGMENT = 16
_URL_PASSWORD = re.compile(r"(://[^\s/:]{0,200}:)[^\s/]{1,500}@")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")


def describe(error: BaseException, secrets: Iterable[Any] = ()) -> Failure:
    """Return the error's kind, code and cleaned message as a Failure, without a traceback."""
    # Unwrap groups, as from asyncio.TaskGroup. The first error is the one that stopped the others.
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    code = errorcodes.coded(error).code
    return Failure(
        kind=_kind(error),
        message=clean(_cause(error), secrets),
        code=code if abs(code) < 2**63 else 0,
        name=clean(str(error.name), ()) if isinstance(error, BusinessError) else None,
        delay=error.delay.total_seconds() if isinstance(error, RetryAfter) else None,
    )


def traceback_of(error: BaseException, secrets: Iterable[Any] = ()) -> str:
    secrets = list(secrets)
    # Each piece is cut by itself, so that a huge message does not push the frames out.
    pieces = (clean(piece, secrets, strip=False) for piece in traceback.format_exception(error))
    return "".join(pieces)[-TRACEBACK_LENGTH:]


def clean(text: str, secrets: Iterable[Any] = (), length: int = MESSAGE_LENGTH, *, strip: bool = True) -> str:
    """Mask secrets and passwords in URLs, remove characters that cannot be stored, and cut the text to length."""
    if spellings := sorted(set(_spellings(list(secrets))), key=len, reverse=True):
        for spelling in spellings:
            text = text.replace(spelling, "\0\1")
        text = _without_fragments(text[: length + 1000], spellings).replace("\0\1", MASK)
    text = _URL_PASSWORD.sub(rf"\1{MASK}@", text[: length + 1000])
    text = _CONTROL.sub("", text).encode("utf-8", "replace").decode()
    return cut(text.strip() if strip else text, length)


def _without_fragments(text: str, spellings: list[str]) -> str:
    """Mark every long piece of a secret too. Python and many libraries cut a value short before they quote it."""
    whole = "\0".join(spelling for spelling in spellings if len(spelling) > _FRAGMENT)
    kept, position, masked_to = [], 0, -1
    for start in range(len(text) - _FRAGMENT + 1) if whole else ():
        if text[start : start + _FRAGMENT] in whole:
            if start > masked_to:
                kept += [text[position:start], "\0\1"]
            position = masked_to = start + _FRAGMENT
    return "".join(kept) + text[position:]


def cut(text: str, length: int | None) -> str:
    return text if length is None or len(text) <= length else text[: length - 1] + "…"


def _kind(error: BaseException) -> FailureKind:
    if isinstance(error, BusinessError):
        return FailureKind.BUSINESS
    if isinstance(error, PermanentError | InvalidInput | MissingCode | ClaimLost):
        return FailureKind.PERMANENT
    if isinstance(error, SMTPRecipientsRefused) and _is_refused_for_good(error):
        return FailureKind.PERMANENT
    if isinstance(error, WorkerLost):
        return FailureKind.DEATH
    if not isinstance(error, RetryAfter) and errorcodes.is_conflict(error):
        return FailureKind.CONFLICT
    return FailureKind.FAULT


def _is_refused_for_good(error: SMTPRecipientsRefused) -> bool:
    """Whether every reply is a 5xx. A delegate may have raised the error itself, with anything in it."""
    try:
        return min(code for code, _text in error.recipients.values()) >= 500
    except (AttributeError, TypeError, ValueError):
        return False


def _cause(error: BaseException) -> str:
    """Describe the error in one message, adding its root cause if that says more."""
    if isinstance(error, BusinessError):
        name, text = str(error.name), _text(error)
        return name if text == name else f"{name}: {text}"
    said, root = _sentence(error), _root(error)
    if root is error or not _text(root) or _text(root) in said:
        return said
    return f"{said} (caused by {_sentence(root)})"


def _root(error: BaseException) -> BaseException:
    """Return the earliest exception in the error's chain."""
    for _ in range(_LONGEST_CHAIN):
        earlier = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
        # Stop at Django's database error: its cause is only the driver's copy of it.
        if not isinstance(earlier, Exception) or (
            isinstance(error, DatabaseError) and not isinstance(earlier, DatabaseError)
        ):
            break
        error = earlier
    return error


def _sentence(error: BaseException) -> str:
    text = _text(error)
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def _text(error: BaseException) -> str:
    try:
        text = _words(error)
    except Exception:
        return "(its text cannot be read)"
    # The lines after a database error's first quote the SQL and the row.
    return text.partition("\n")[0] if isinstance(error, DatabaseError) else text.strip()


def _words(error: BaseException) -> str:
    """Return the error's text, spelt out for the errors whose `str` is the repr of a list or of bytes."""
    if isinstance(error, ValidationError):
        return " ".join(error.messages)
    if isinstance(error, SMTPResponseException):
        return _reply(error.smtp_code, error.smtp_error)
    if isinstance(error, SMTPRecipientsRefused):
        return "; ".join(f"{_reply(*reply)} ({address})" for address, reply in error.recipients.items())
    return str(error)


def _reply(code: int, text: bytes | str) -> str:
    return f"{code} {force_str(text, errors='replace')}"


def _spellings(value: Any) -> Iterator[str]:
    """Yield each form that a secret may take in a message: plain, or escaped for a repr, JSON or a URL."""
    if isinstance(value, dict | list | tuple):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _spellings(member)
    elif value is not None and not isinstance(value, bool) and (text := str(value).strip()):
        raw = text.encode("utf-8", "replace")
        # A traceback indents a group's messages line by line.
        yield from (line.strip() for line in text.splitlines() if len(line.strip()) > 3)
        yield from (text, repr(text)[1:-1], repr(raw)[2:-1], json.dumps(text)[1:-1], quote(raw), quote_plus(raw))
