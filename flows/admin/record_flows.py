"""Queries for `FlowAdminMixin`: a record's instances, the filter by state, and the fields that flows write."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from django.contrib import admin
from django.db.models import Field, Model, QuerySet, TextField, UUIDField, Value
from django.db.models.functions import Cast, Replace
from django.db.models.lookups import In
from django.http import HttpRequest
from django.utils.text import capfirst
from django.utils.translation import gettext_lazy as _

from flows.admin.selection import STATES
from flows.db.primary import connection
from flows.keys import key_of
from flows.models import ProcessDefinition, ProcessInstance
from flows.models.instances import InstanceQuerySet
from flows.registry import labels_of, registry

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
    """Name the fields that flows write: the status, the owned fields, and those that a published setter writes.

    When `adding`, only the status and owned fields that may be left out are named: the user must fill in the rest.
    """
    registration = registry.registration_of(model)
    if registration is None:
        return []
    declared = [field for field in (registration.status, *registration.owned) if field]
    if adding:
        return [field.name for field in declared if field.has_default() or field.has_db_default() or field.blank]
    # Cache the result on the request, since the admin asks several times for each page.
    if not hasattr(request, _WRITTEN):
        setattr(request, _WRITTEN, _set_by_processes())
    written = getattr(request, _WRITTEN) | set(declared)
    return [field.name for field in model._meta.concrete_fields if field in written]


def _set_by_processes() -> set[Field[Any, Any]]:
    steps = (step for definition in ProcessDefinition.objects.current() for step in definition.graph.steps.values())
    return {field for step in steps for field in step.written_fields}
