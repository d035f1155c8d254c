"""Checks a value that a person has entered for a field, whether it came from a form, from JSON or from Python."""

from __future__ import annotations

import json
from datetime import datetime
from typing import Any

from django.conf import settings
from django.core.exceptions import ValidationError
from django.db.models import BooleanField, CharField, Field, JSONField, Model, TextField
from django.utils import timezone

from flows.db.primary import rows_of


def cleaned(field: Field[Any, Any], value: Any, record: Model) -> Any:
    """The value to store, or a ValidationError."""
    if isinstance(value, Model) and field.is_relation:
        value = getattr(value, field.target_field.attname)  # type: ignore[attr-defined]
    if value is None or value == "":
        value = "" if field.empty_strings_allowed and not field.null else None
    try:
        value = _as_typed(field, value)
        value = _related_key(field, value) if field.is_relation and value is not None else field.clean(value, record)
    except (TypeError, ValueError, ArithmeticError, RecursionError) as error:
        raise ValidationError("This is not a valid value.") from error
    if isinstance(value, datetime) and settings.USE_TZ and timezone.is_naive(value):
        return timezone.make_aware(value)
    return value


def _as_typed(field: Field[Any, Any], value: Any) -> Any:
    """Fields check text strictly, but bend other types to fit: 1.5 into 1, and a list into its repr."""
    is_json = isinstance(field, JSONField)
    text = json.dumps(value, ensure_ascii=False, allow_nan=False, cls=field.encoder) if is_json else str(value)  # type: ignore[attr-defined]
    if b"\0" in text.encode() or (is_json and "\\u0000" in text.replace("\\\\", "")):
        raise ValidationError("Null characters are not allowed.")
    if isinstance(value, dict | list) and isinstance(field, CharField | TextField):
        raise TypeError
    if isinstance(value, float | bool) and not is_json and not isinstance(field, BooleanField):
        return str(int(value)) if isinstance(value, float) and value.is_integer() else text
    return value


def _related_key(field: Any, value: Any) -> Any:
    """Not the field's own check, which may ask a replica."""
    key = field.to_python(value)
    related = rows_of(field.related_model).complex_filter(field.get_limit_choices_to())
    if not related.filter(**{field.target_field.name: key}).exists():
        raise ValidationError(f"There is no such {field.related_model._meta.verbose_name} to choose.")
    field.run_validators(key)
    return key
