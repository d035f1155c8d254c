"""A record's primary key as the engine's tables hold it: as text, and the same text for every spelling of the key."""

from __future__ import annotations

from typing import Any

from django.db.models import Model


def key_text(model: type[Model], key: Any) -> str:
    """Raises ValidationError if the model's primary key cannot hold the value."""
    return str(model._meta.pk.to_python(key))


def key_of(row: Model) -> str:
    return key_text(type(row), row.pk)
