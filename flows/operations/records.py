"""Finding and naming the business records behind instances."""

from __future__ import annotations

import logging
from typing import Any

from django.core.exceptions import ValidationError
from django.db.models import Model, QuerySet

from flows.db.primary import rows_of
from flows.exceptions import NotFound
from flows.models import ProcessInstance
from flows.records import snapshots
from flows.registry import registry

logger = logging.getLogger("flows")


def find(model: type[Model], key: str) -> Model:
    try:
        record: Model | None = rows_of(model).filter(pk=model._meta.pk.to_python(key)).first()
    except (ValidationError, ValueError, OverflowError):
        record = None
    if record is None:
        raise NotFound(f"There is no {model._meta.verbose_name} with the key {key[:100]!r}.")
    return record


def last_known(instance: ProcessInstance) -> Model | None:
    """The record as it is stored, or after `onDelete` its last values."""
    if instance.graph.record and (last_values := instance.memory.get("snapshot")):
        return snapshots.restore(instance.graph.record.model, last_values)
    return instance.record


def plainly_keyed() -> list[str]:
    """Return the models whose keys anyone may see: those with serial numbers. Another key may be private data."""
    return [label for label, registration in registry.models.items() if registration.model._meta.auto_field]


def for_naming(rows: QuerySet[Any]) -> QuerySet[Any]:
    """Load the rows' foreign keys with them, since a `__str__` that names one would cost a query for each row."""
    relations = [field.name for field in rows.model._meta.concrete_fields if getattr(field, "db_constraint", False)]
    return rows.select_related(*relations) if relations and not rows.query.deferred_loading[0] else rows


def name_of(row: Model) -> str | None:
    """Return `str(row)`, or None if that fails."""
    try:
        return str(row)
    except Exception:
        # The bad data that stalled a record must not also hide the list of stalled records.
        logger.exception("%s %s has no name: its __str__ failed.", row._meta.label, row.pk)
        return None
