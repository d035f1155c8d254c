"""The business records behind instances, as far as the user may see them."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import Any

from django.core.exceptions import ValidationError
from django.db.models import Model, QuerySet
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from flows.api.fields import Output
from flows.api.permissions import may_view
from flows.models import ProcessInstance
from flows.models.base import rows_of
from flows.registry import registry

logger = logging.getLogger("flows")


class VisibleRecords:
    """The records of one response, loaded on first use with a query for each model."""

    def __init__(self, user: Any, instances: Iterable[ProcessInstance]) -> None:
        self._user = user
        self._instances = instances

    def allows(self, instance: ProcessInstance) -> bool:
        return instance.record_model in self._labels

    def name(self, instance: ProcessInstance) -> str | None:
        return self._names.get((instance.record_model, instance.record_key))

    @cached_property
    def _labels(self) -> set[str]:
        return visible_labels(self._user)

    @cached_property
    def _names(self) -> dict[tuple[str, str], str | None]:
        keys = defaultdict(set)
        for instance in self._instances:
            if instance.record_model and self.allows(instance):
                keys[instance.record_model].add(instance.record_key)
        return {
            (label, str(record.pk)): name_of(record)
            for label, wanted in keys.items()
            for record in _with_relations(registry.models[label].model).filter(pk__in=wanted)
        }


def visible_labels(user: Any) -> set[str]:
    """The registered models that the user may view, and the blank label of instances that have no record."""
    return {"", *(label for label, registration in registry.models.items() if may_view(user, registration.model))}


def with_instances(rows: QuerySet[Any]) -> QuerySet[Any]:
    """Incidents or tasks, with what it takes to name their records."""
    return rows.select_related("instance").defer("instance__vars", "instance__memory")


def name_of(row: Model) -> str | None:
    try:
        return str(row)
    except Exception:
        # The bad data that stalled a record must not also hide the list of stalled records.
        logger.exception("%s %s has no name: its __str__ failed.", row._meta.label, row.pk)
        return None


def find_record(model: type[Model], key: str) -> Model | None:
    try:
        return rows_of(model).filter(pk=model._meta.pk.to_python(key)).first()
    except (ValidationError, OverflowError):
        return None


def _with_relations(model: type[Model]) -> Any:
    """A `__str__` often names a related row, which would cost a query for each record."""
    relations = [field.name for field in model._meta.concrete_fields if getattr(field, "db_constraint", False)]
    return rows_of(model).select_related(*relations) if relations else rows_of(model)


class RecordSerializer(Output):
    model = serializers.CharField(help_text="Such as `billing.invoice`.")
    key = serializers.CharField(allow_blank=True)
    name = serializers.CharField(allow_null=True, help_text="Null if it is deleted, or you may not view its model.")


@extend_schema_field(RecordSerializer(allow_null=True))
class RecordField(serializers.Field[Any, Any, Any, Any]):
    def to_representation(self, value: ProcessInstance) -> dict[str, Any] | None:
        if not value.record_model:
            return None
        return {"model": value.record_model, "key": value.record_key, "name": self.context["records"].name(value)}
