"""Tells the rows that hold a very large text, JSON or binary value from the others, without reading that value."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import Any

from django.db.models import BinaryField, Func, IntegerField, JSONField, Q, QuerySet, TextField
from django.db.models.lookups import LessThan

from flows.db.primary import connection

_LARGE_BYTES = 256 * 1024
#: PostgreSQL can cheaply give only the compressed size of JSON.
_LARGE_COMPRESSED_BYTES = 16 * 1024


def small_then_large(rows: QuerySet[Any]) -> Iterator[QuerySet[Any]]:
    """Yield the rows that hold no large value, and then all the rows with the columns that can hold one deferred."""
    model: Any = rows.model
    names, is_small = _columns(model, connection().vendor)
    yield rows.filter(is_small) if names else rows
    if names:
        yield rows.defer(*names)


@cache
def _columns(model: Any, vendor: str) -> tuple[list[str], Q]:
    unbounded = [
        field
        for field in model._meta.concrete_fields
        if isinstance(field, TextField | JSONField | BinaryField) and not field.primary_key
    ]
    is_small = Q()
    for field in unbounded:
        function, most = "octet_length" if vendor == "postgresql" else "length", _LARGE_BYTES
        if vendor == "postgresql" and field.db_type(connection()) not in ("text", "bytea"):
            function, most = "pg_column_size", _LARGE_COMPRESSED_BYTES
        size = Func(field.name, template=f"coalesce({function}(%(expressions)s), 0)", output_field=IntegerField())
        is_small &= Q(LessThan(size, most))
    return [field.name for field in unbounded], is_small
