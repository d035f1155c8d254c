"""The filters that a query string may give. A list and the bulk actions beside it take the same filters."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from rest_framework import serializers

from flows.api import fields
from flows.api.records import visible_labels
from flows.operations import selection
from flows.operations.selection import Filter

Given = Mapping[str, Any]


class CommonFilter(fields.Query):
    id = serializers.ListField(
        source="ids", child=fields.number(), required=False, help_text="Repeat it to choose several."
    )
    process = fields.name(required=False)
    record_model = serializers.CharField(required=False, help_text="Such as `billing.invoice`.")
    record_key = serializers.CharField(required=False, trim_whitespace=False, help_text="The record's primary key.")

    def validate_record_model(self, label: str) -> str:
        return label.lower()

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if "record_model" in attrs and "record_key" in attrs:
            attrs["record_key"] = selection.stored_key(attrs["record_model"], attrs["record_key"])
        return attrs


class InstanceFilter(CommonFilter):
    state = serializers.ChoiceField(
        selection.INSTANCE_STATES,
        required=False,
        help_text="`running` takes in `retrying` and `waiting`, and `live` takes in `stalled` too.",
    )
    version = fields.number(required=False, min_value=1)
    step = fields.name(required=False, help_text="A step that the instance is at.")
    code = fields.number(required=False, help_text="The code of the latest failure at such a step.")
    group = fields.name(required=False, help_text="The group of one of its open incidents, from `incidents/groups/`.")
    business_key = serializers.CharField(required=False, trim_whitespace=False)
    started_after = fields.Moment(required=False)
    started_before = fields.Moment(required=False)
    ended_after = fields.Moment(required=False)
    ended_before = fields.Moment(required=False)


class IncidentFilter(CommonFilter):
    state = serializers.ChoiceField(
        selection.INCIDENT_STATES,
        required=False,
        help_text="`open` unless this or `id` is given.",
    )
    instance = fields.number(required=False)
    step = fields.name(required=False)
    code = fields.number(required=False)
    group = fields.name(required=False, help_text="From `incidents/groups/`.")
    opened_after = fields.Moment(required=False)
    opened_before = fields.Moment(required=False)


def parsed(query: Given, user: Any) -> Filter:
    """Build a Filter from a validated query string, leaving out its other keys, such as `page_size`."""
    conditions = {field.name: query[field.name] for field in dataclasses.fields(Filter) if field.name in query}
    return Filter(**conditions, viewable=visible_labels(user))
