"""Queries for `FlowAdminMixin`: a record's instances, the filter by state, and the fields that flows write."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from django.contrib import admin
from django.db.models import Model, QuerySet, TextField, UUIDField, Value
from django.db.models.functions import Cast, Replace
from django.db.models.lookups import In
from django.http import HttpRequest
from django.utils.text import capfirst
from django.utils.translation import gettext_lazy as _

from flows.admin.selection import STATES
from flows.db.primary import connection
from flows.keys import key_of
from flows.models import ProcessInstance
from flows.models.instances import InstanceQuerySet
from flows.operations.written_fields import when_adding, when_changing
from flows.registry import labels_of

_LATEST = "_flows_latest"
_WRITTEN = "_flows_written"


def instances_over(model: type[Model]) -> InstanceQuerySet:
    return ProcessInstance.objects.filter(record_model__in=labels_of(model))


def attach(model: type[Model], records: Iterable[Model]) -> None:
    """Give each record the newest instance of each of its processes, in one query."""
    by_key = {key_of(record): record for record in records}
    found: dict[str, dict[str, ProcessInstance]] = defaultdict(dict)
    rows = instances_over(model).filter(record_key__in=by_key).only("record_key", "process", "activity", "state")
    # The last one wins, so sort live instances after ended ones, even newer ones.
    for instance in sorted(rows, key=lambda instance: (instance.is_live, instance.pk)):
        found[instance.record_key][instance.process] = instance
    for key, record in by_key.items():
        setattr(record, _LATEST, list(found[key].values()))


def latest(record: Model) -> list[ProcessInstance]:
    if not hasattr(record, _LATEST):
        attach(type(record), [record])
    instances: list[ProcessInstance] = getattr(record, _LATEST)
    return instances


def having(records: QuerySet[Any], instances: QuerySet[ProcessInstance]) -> QuerySet[Any]:
    """The records that one of these instances runs over."""
    key = records.model._meta.pk
    while key.is_relation:
        key = key.target_field
    keys: QuerySet[Any, Any] = instances.values("record_key")
    if isinstance(key, UUIDField) and not connection().features.has_native_uuid_field:
        keys = instances.values(bare=Replace("record_key", Value("-"), output_field=TextField()))
    return records.filter(In(Cast("pk", TextField()), keys.query))


class FlowStateFilter(admin.SimpleListFilter):
    title = _("flow")
    parameter_name = "flow_state"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return [(value, capfirst(label)) for value, label in STATES.items()]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        if not (state := self.value()):
            return queryset
        if state not in STATES:
            return queryset.none()
        return having(queryset, instances_over(queryset.model).in_state(state))


def written_fields(request: HttpRequest, model: type[Model], *, adding: bool) -> list[str]:
    """Name the fields that flows write. The request keeps the answer, since the admin asks often for each page."""
    if adding:
        return when_adding(model)
    known: dict[type[Model], list[str]] = vars(request).setdefault(_WRITTEN, {})
    if model not in known:
        known[model] = when_changing(model)
    return known[model]
