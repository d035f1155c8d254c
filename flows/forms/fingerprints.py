"""A short digest of a field's value, which is the same before and after a trip through a browser."""

from __future__ import annotations

import json
from contextlib import suppress
from datetime import UTC, datetime, time
from decimal import Decimal
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.db.models import FileField, JSONField, Model
from django.utils.crypto import salted_hmac
from django.utils.text import normalize_newlines


def of_value(column: Any, field: forms.Field, value: Any) -> str:
    """Digest a stored or cleaned value. The digest is keyed, so it gives away nothing that the page hides."""
    text = json.dumps(_comparable(column, field, value), sort_keys=True, default=str)
    return salted_hmac("flows.forms", f"{column.name} {text}", algorithm="sha256").hexdigest()[:16]


def of_input(column: Any, field: forms.Field, data: Any) -> str | None:
    """Digest what the browser sent for the field. Returns None if that is not valid."""
    # A required field may have been empty when it was shown.
    was_required, field.required = field.required, False
    try:
        return of_value(column, field, field.clean(data))
    except (ValidationError, TypeError, ValueError):
        return None
    finally:
        field.required = was_required


def _comparable(column: Any, field: forms.Field, value: Any) -> Any:
    if column.many_to_many:
        return sorted(str(getattr(row, "pk", row)) for row in value or ())
    if isinstance(column, JSONField):
        return value
    if isinstance(column, FileField):
        return str(value or "")
    if value is None or value == "":
        return ""
    with suppress(ValidationError):
        value = getattr(value, column.target_field.attname) if isinstance(value, Model) else column.to_python(value)
    if isinstance(value, str):
        return normalize_newlines(value.strip() if getattr(field, "strip", False) else value)
    if isinstance(value, datetime | time) and not field.widget.supports_microseconds:
        value = value.replace(microsecond=0)
    if isinstance(value, datetime) and value.tzinfo:
        return value.astimezone(UTC)
    return value.as_integer_ratio() if isinstance(value, Decimal) and value.is_finite() else value
