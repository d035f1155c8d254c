"""Finds a user's row by a key that someone gave as text."""

from __future__ import annotations

from typing import Any

from django.core.exceptions import ValidationError
from django.db.models import Field, Model

from flows.db.primary import rows_of
from flows.registry import registry


def rows_with(model: type[Model], field: Field[Any, Any], text: str) -> list[Model]:
    """The rows whose field has this value: two at most, which is enough to tell that the key is ambiguous."""
    source = registry.registration_of(model)
    rows = rows_of(model).filter(source.not_deleted) if source else rows_of(model)
    try:
        return list(rows.filter(**{field.attname: field.to_python(text)})[:2]) if text.isprintable() else []
    except ValidationError:
        return []
