"""The business records behind instances, as far as the user may see them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import Any

from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from flows.api.fields import Output
from flows.db.primary import rows_of
from flows.keys import key_of
from flows.models import ProcessInstance
from flows.operations.permissions import may_view
from flows.operations.records import for_naming, name_of, plainly_keyed
from flows.registry import registry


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
            (label, key_of(record)): name_of(record)
            for label, wanted in keys.items()
            for record in for_naming(rows_of(registry.models[label].model)).filter(pk__in=wanted)
        }


def visible_labels(user: Any) -> set[str]:
    """The registered models that the user may view, and the blank label of instances that have no record."""
    return {"", *(label for label, registration in registry.models.items() if may_view(user, registration.model))}


def with_instances(rows: QuerySet[Any]) -> QuerySet[Any]:
    """Join incidents or tasks to their instances, which are needed to name their records."""
    return rows.select_related("instance").defer("instance__vars", "instance__memory")


class RecordSerializer(Output):
    model = serializers.CharField(help_text="Such as `billing.invoice`.")
    key = serializers.CharField(
        allow_blank=True, allow_null=True, help_text="Null if you may not view its model, unless it is a serial number."
    )
    name = serializers.CharField(allow_null=True, help_text="Null if it is deleted, or you may not view its model.")


@extend_schema_field(RecordSerializer(allow_null=True))
class RecordField(serializers.Field[Any, Any, Any, Any]):
    def to_representation(self, value: ProcessInstance) -> dict[str, Any] | None:
        if not value.record_model:
            return None
        records = self.context["records"]
        key = value.record_key if records.allows(value) or value.record_model in plainly_keyed() else None
        return {"model": value.record_model, "key": key, "name": records.name(value)}
