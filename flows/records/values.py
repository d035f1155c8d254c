"""Copies and compares the values of columns."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

from django.core.exceptions import ValidationError
from django.core.files import File
from django.db.models import Field
from django.db.models.expressions import DatabaseDefault

#: Stands for a value that only the database knows, such as an expression's result.
UNKNOWN = "\0unknown"
_IMMUTABLE = frozenset({type(None), str, int, bool, float, bytes, Decimal, UUID, date, datetime, time, timedelta})


def differ(field: Field[Any, Any], one: Any, other: Any) -> bool:
    """Whether the field would store the two values differently."""
    if one is other:
        return False
    if is_unknown(one) or is_unknown(other) or (isinstance(one, File) and is_unknown(kept(one))):
        return True
    if _are_equal(one, other):
        return False
    try:
        # A value may come in several forms: 5 and "5", or text and the object that a descriptor makes of it.
        return not _are_equal(field.get_prep_value(one), field.get_prep_value(other))
    except (TypeError, ValueError, ValidationError):
        return True


def copies(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value if type(value) in _IMMUTABLE else kept(value) for name, value in values.items()}


def kept(value: Any) -> Any:
    """A form of the value that later edits in place do not reach."""
    if type(value) in _IMMUTABLE or isinstance(value, DatabaseDefault):
        return value
    if isinstance(value, File):
        return value.name if getattr(value, "_committed", False) else UNKNOWN
    if hasattr(value, "resolve_expression"):
        return UNKNOWN
    return bytes(value) if isinstance(value, memoryview) else copy.deepcopy(value)


def is_unknown(value: Any) -> bool:
    return type(value) is str and value == UNKNOWN


def _are_equal(one: Any, other: Any) -> bool:
    try:
        return bool(one == other) and not _confuses_booleans(one, other)
    except ValueError:
        # An array compares item by item.
        return list(one) == list(other)


def _confuses_booleans(one: Any, other: Any) -> bool:
    """Whether two equal values differ as JSON, where true is not 1."""
    if isinstance(one, dict) and isinstance(other, dict):
        return any(_confuses_booleans(value, other[key]) for key, value in one.items())
    if isinstance(one, list) and isinstance(other, list):
        return any(map(_confuses_booleans, one, other))
    return isinstance(one, bool) != isinstance(other, bool)
