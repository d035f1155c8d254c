"""How a condition compares two values when it runs. Nothing here raises, whatever a var holds."""

from __future__ import annotations

import operator
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

from django.utils import timezone

ORDERINGS: dict[str, Callable[[Any, Any], Any]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def compare(sign: str, left: Any, right: Any) -> bool:
    try:
        left, right = _plain(left), _plain(right)
        if isinstance(left, date) or isinstance(right, date):
            left, right = _dates(left, right)
        alike = isinstance(left, bool) == isinstance(right, bool)
        if sign in ORDERINGS:
            ordered = alike and isinstance(left, Decimal | str | date | time | timedelta)
            return ordered and bool(ORDERINGS[sign](left, right))
        return (alike and left == right) == (sign == "==")
    except (TypeError, ValueError, ArithmeticError, RecursionError):
        return sign == "!="


def _plain(value: Any) -> Any:
    if isinstance(value, float):
        return Decimal(str(value))
    if isinstance(value, int) and not isinstance(value, bool):
        return Decimal(value)
    return str(value) if isinstance(value, UUID) else value


def _dates(*values: Any) -> tuple[Any, ...]:
    """Make dates comparable: as instants, or as days in the site's time zone if either is a whole day."""
    zone = timezone.get_default_timezone()
    moments: list[Any] = [iso_moment(value) if isinstance(value, str) else value for value in values]
    if all(isinstance(moment, datetime) for moment in moments):
        # Compare timestamps. Python compares two times of one zone by the wall clock, which is wrong when it changes.
        return tuple(Decimal(str((m if m.tzinfo else m.replace(tzinfo=zone)).timestamp())) for m in moments)
    return tuple((m.astimezone(zone) if m.tzinfo else m).date() if isinstance(m, datetime) else m for m in moments)


def iso_moment(text: str) -> date:
    return date.fromisoformat(text) if len(text) <= len("2000-01-01") else datetime.fromisoformat(text)
