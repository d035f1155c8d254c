"""Names the records behind a page's instances, where the user may view them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from django.contrib.admin.utils import quote
from django.db.models import Model
from django.urls import NoReverseMatch, reverse
from django.utils.text import capfirst

from flows.admin.base import ModelAdmin, Viewer
from flows.db.primary import rows_of
from flows.keys import key_of
from flows.models import ProcessInstance
from flows.operations import permissions
from flows.operations.records import for_naming, name_of, plainly_keyed
from flows.registry import concrete, registry


@dataclass(frozen=True)
class RecordLink:
    text: str
    url: str = ""
    #: Whether the user may view the record. If not, the text holds none of its fields.
    is_visible: bool = False


def links(viewer: Viewer, instances: Iterable[ProcessInstance]) -> dict[int, RecordLink]:
    """Build a link to each instance's record, by instance id. It takes one query for each model."""
    by_model = defaultdict(list)
    for instance in instances:
        by_model[instance.record_model].append(instance)
    found = {}
    for label, members in by_model.items():
        model = registry.models[label].model if label in registry.models else None
        visible = _visible(viewer, model, {member.record_key for member in members}) if model else {}
        kind = capfirst(model._meta.verbose_name) if model else label
        has_plain_key = label in plainly_keyed()
        for member in members:
            key = f" #{member.record_key}" if has_plain_key else ""
            found[member.pk] = visible.get(member.record_key) or RecordLink(f"{kind}{key}" or str(member))
    return found


def instances_of(viewer: Viewer, rows: Iterable[Any]) -> list[Any]:
    """Set `instance` and `record_link` on each incident or token. Drop any whose instance has just been pruned."""
    rows = list(rows)
    instances = ProcessInstance.objects.defer("vars", "memory").in_bulk({row.instance_id for row in rows})
    named = links(viewer, instances.values())
    rows = [row for row in rows if row.instance_id in instances]
    for row in rows:
        row.instance, row.record_link = instances[row.instance_id], named[row.instance_id]
    return rows


def viewable_models(viewer: Viewer) -> list[str]:
    return [label for label, registration in registry.models.items() if may_view(viewer, registration.model)]


def _admin_of(viewer: Viewer, model: type[Model]) -> ModelAdmin | None:
    if viewer.site.is_registered(model):
        return viewer.site.get_model_admin(model)
    return next((admin for proxy, admin in viewer.site._registry.items() if concrete(proxy) is model), None)


def may_view(viewer: Viewer, model: type[Model]) -> bool:
    if admin := _admin_of(viewer, model):
        return admin.has_view_or_change_permission(viewer.request)
    return permissions.may_view(viewer.user, model)


def _visible(viewer: Viewer, model: type[Model], keys: set[str]) -> dict[str, RecordLink]:
    if not may_view(viewer, model):
        return {}
    admin = _admin_of(viewer, model)
    rows = (admin.get_queryset(viewer.request) if admin else rows_of(model)).filter(pk__in=keys).order_by()
    return {
        key_of(row): RecordLink(name(row), _address(viewer, row) if admin else "", is_visible=True)
        for row in for_naming(rows)
        if admin is None or admin.has_view_or_change_permission(viewer.request, row)
    }


def name(row: Model) -> str:
    return name_of(row) or f"{capfirst(row._meta.verbose_name)} #{row.pk}"


def _address(viewer: Viewer, row: Model) -> str:
    page = f"admin:{row._meta.app_label}_{row._meta.model_name}_change"
    try:
        return reverse(page, args=[quote(row.pk)], current_app=viewer.site.name)
    except NoReverseMatch:
        return ""
