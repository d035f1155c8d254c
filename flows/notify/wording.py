"""Writes values as a person would, in the active language and its formats."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

from django.db.models import Model
from django.utils import formats
from django.utils.timesince import TIME_STRINGS
from django.utils.translation import gettext, ngettext

from flows.db import clock


def field_text(row: Model, column: Any) -> str:
    """Write what the row holds in one of its fields."""
    if column.is_relation and not column.many_to_many:
        return text(getattr(row, column.name, None))
    return text(column.value_from_object(row), column)


def text(value: Any, column: Any = None) -> str:
    """Write a value. If it comes from a `column` with choices, write its label."""
    if column is not None and column.choices:
        value = next((label for choice, label in column.flatchoices if choice == value), value)
    match value:
        case None:
            return ""
        case bool():
            return gettext("Yes") if value else gettext("No")
        case float():
            # As a Decimal, it keeps its shortest digits and gets no exponent.
            return text(Decimal(repr(value)).normalize())
        case datetime():
            return str(formats.localize(clock.local(value)))
        case Decimal() | date() | time():
            return str(formats.localize(value))
        case timedelta():
            return _span(value)
        case Mapping():
            return ", ".join(f"{key}: {_member(member)}" for key, member in value.items())
        case list() | tuple():
            return ", ".join(map(_member, value))
    # A whole number is not grouped by thousands, as it may be a year or a key in a link.
    return str(value)


def _member(value: Any) -> str:
    return f"({text(value)})" if isinstance(value, Mapping | list | tuple) else text(value)


def _span(span: timedelta) -> str:
    length, parts = abs(span), []
    for unit in ("day", "hour", "minute"):
        count, length = divmod(length, timedelta(**{f"{unit}s": 1}))
        if count:
            parts.append(TIME_STRINGS[unit] % {"num": count})
    if length or not parts:
        seconds = length.total_seconds()
        parts.append(ngettext("%s second", "%s seconds", 1 if seconds == 1 else 2) % text(seconds))
    return "-" * (span < timedelta(0)) + ", ".join(parts)
