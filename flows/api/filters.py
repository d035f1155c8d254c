"""What a query string selects. A list and the bulk actions beside it take the same filters."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from django.db.models import Q
from rest_framework import serializers

from flows.api import fields
from flows.api.records import visible_labels
from flows.models import Incident, ProcessDefinition, ProcessInstance
from flows.models.incidents import IncidentQuerySet, Resolution
from flows.models.instances import Activity, InstanceQuerySet
from flows.operations.records import plainly_keyed
from flows.registry import registry

Given = Mapping[str, Any]


class CommonFilter(fields.Query):
    id = serializers.ListField(child=fields.number(), required=False, help_text="Repeat it to choose several.")
    process = fields.name(required=False)
    record_model = serializers.CharField(required=False, help_text="Such as `billing.invoice`.")
    record_key = serializers.CharField(required=False, trim_whitespace=False, help_text="The record's primary key.")

    def validate_record_model(self, label: str) -> str:
        return label.lower()

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        registration = registry.models.get(attrs.get("record_model", ""))
        if registration and "record_key" in attrs:
            # A UUID, say, has several spellings, and the engine's tables hold one.
            attrs["record_key"] = str(registration.model._meta.pk.to_python(attrs["record_key"]))
        return attrs


class InstanceFilter(CommonFilter):
    state = serializers.ChoiceField(
        [*Activity.values, "live"],
        required=False,
        help_text="`running` takes in `retrying` and `waiting`, and `live` takes in `stalled` too.",
    )
    version = fields.number(required=False, min_value=1)
    step = fields.name(required=False, help_text="A step that the instance is at.")
    code = fields.number(required=False, help_text="The code of the latest failure at such a step.")
    business_key = serializers.CharField(required=False, trim_whitespace=False)
    started_after = fields.Moment(required=False)
    started_before = fields.Moment(required=False)
    ended_after = fields.Moment(required=False)
    ended_before = fields.Moment(required=False)


class IncidentFilter(CommonFilter):
    state = serializers.ChoiceField(
        ["open", "resolved", *Resolution.values, "any"],
        required=False,
        help_text="`open` unless this or `id` is given.",
    )
    instance = fields.number(required=False)
    step = fields.name(required=False)
    code = fields.number(required=False)
    group = fields.name(required=False, help_text="From `incidents/groups/`.")
    opened_after = fields.Moment(required=False)
    opened_before = fields.Moment(required=False)


def instances(given: Given, user: Any) -> InstanceQuerySet:
    rows = ProcessInstance.objects.filter(
        matching(given, "process", id="pk__in"),
        of_record(given, user, through=""),
        between(given, "started"),
        between(given, "ended"),
    )
    state = given.get("state")
    if state:
        rows = rows.in_state(state)
    elif "process" in given:
        # The index of processes begins with the activity.
        rows = rows.filter(activity__in=Activity.values)
    if "version" in given:
        versions = ProcessDefinition.objects.filter(matching(given, "version", process="name"))
        rows = rows.filter(definition__in=list(versions.values_list("pk", flat=True)))
    if "business_key" in given:
        # It is a field of the record, which a filter must not let anyone guess.
        rows = rows.with_business_key(given["business_key"]).filter(record_model__in=visible_labels(user))
    at = place(given)
    return rows.with_token(**at) if at else rows


def place(given: Given) -> dict[str, Any]:
    """The filters that are about one path of an instance, or one failure."""
    return {key: given[key] for key in ("step", "code") if key in given}


def incidents(given: Given, user: Any, usual_state: str = "open") -> IncidentQuerySet:
    rows = Incident.objects.filter(
        matching(given, "process", "step", "code", "group", id="pk__in", instance="instance_id"),
        of_record(given, user),
        between(given, "opened"),
    )
    state = given.get("state", "any" if "id" in given else usual_state)
    if state in ("open", "resolved"):
        return rows.filter(resolved_at__isnull=state == "open")
    return rows if state == "any" else rows.filter(resolution=state)


def matching(given: Given, *alike: str, **lookups: str) -> Q:
    """The filters that were given, each as the lookup of its own name or the one that `lookups` names."""
    lookups |= {key: key for key in alike}
    return Q(**{lookup: given[key] for key, lookup in lookups.items() if key in given})


def of_record(given: Given, user: Any, through: str = "instance__") -> Q:
    found = matching(given, record_model=f"{through}record_model", record_key=f"{through}record_key")
    if "record_key" in given:
        # A key that the answer would hide must not be open to guessing either.
        found &= Q(**{f"{through}record_model__in": [*visible_labels(user), *plainly_keyed()]})
    return found


def between(given: Given, event: str) -> Q:
    return matching(given, **{f"{event}_after": f"{event}_at__gte", f"{event}_before": f"{event}_at__lt"})
