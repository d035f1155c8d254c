"""A task's form, with the record's values, for a client to draw."""

from __future__ import annotations

import math
from datetime import date, datetime, time, timedelta
from typing import Any

from django.db.models import Field, Model
from django.utils import timezone
from django.utils.duration import duration_iso_string
from rest_framework import serializers

from flows.api import fields
from flows.language.graph import Path
from flows.models import UserTask
from flows.operations.permissions import may_view
from flows.operations.records import last_known, name_of
from flows.records.rows import Rows


class ChoiceSerializer(fields.Output):
    value = serializers.JSONField(allow_null=True)
    label = serializers.CharField(allow_blank=True)  # type: ignore[assignment]


class FormFieldSerializer(fields.Output):
    name = serializers.CharField(help_text="Its key in `values`, if it is editable.")
    label = serializers.CharField(allow_blank=True)  # type: ignore[assignment]
    type = serializers.CharField(help_text="The kind of Django field, such as `DecimalField`.")
    value = serializers.JSONField(allow_null=True, help_text="Decimals and dates are text. A relation is its key.")
    display = serializers.CharField(allow_null=True, help_text="A choice's label, or a related row's name.")
    editable = serializers.BooleanField()
    required = serializers.BooleanField(help_text="Whether a blank value is refused.")  # type: ignore[assignment]
    choices = ChoiceSerializer(many=True)


class FormSerializer(fields.Output):
    name = serializers.CharField()
    actions = serializers.ListField(child=serializers.CharField())
    fields = FormFieldSerializer(many=True, help_text="Only those that you may see.")  # type: ignore[assignment]


def form_of(task: UserTask, user: Any) -> dict[str, Any] | None:
    """Describe a task's form. Its assignee sees every field while it is open; others, the models they may view."""
    form = task.form
    if form is None:
        return None
    is_own = UserTask.objects.open().assigned_to(user).filter(pk=task.pk).exists()
    paths = dict(form.fields)
    paths |= {field.name: (field,) for field in form.editable if (field,) not in paths.values()}
    record, rows, shown = last_known(task.instance), Rows(), []
    for name, path in paths.items():
        if record is not None and (is_own or all(may_view(user, model) for model in _models_along(record, path))):
            editable = len(path) == 1 and path[0] in form.editable
            shown.append({"name": name, "editable": editable, **_described(rows, record, path)})
    return {"name": form.name, "actions": form.actions, "fields": shown}


def _models_along(record: Model, path: Path) -> list[Any]:
    return [type(record), *(field.related_model for field in path if field.is_relation)]


def _described(rows: Rows, record: Model, path: Path) -> dict[str, Any]:
    row: Model | None = record
    *relations, field = path
    for relation in relations:
        row = None if row is None else rows.follow(row, relation)
    value = getattr(row, field.attname, None)
    choices = [] if field.is_relation else field.flatchoices
    if field.is_relation:
        related = None if row is None else rows.follow(row, field)
        display = None if related is None else name_of(related)
    else:
        display = next((label for choice, label in choices if choice == value), None)
    return {
        "label": field.verbose_name,
        "type": field.get_internal_type(),
        "value": _as_json(field, row, value),
        "display": display,
        "required": not field.blank,
        "choices": [{"value": _as_json(field, None, choice), "label": label} for choice, label in choices],
    }


def _as_json(field: Field[Any, Any], row: Model | None, value: Any) -> Any:
    """Convert a field's value to JSON, in a format that the field accepts back unchanged."""
    match value:
        case float() if not math.isfinite(value):
            return str(value)
        case None | bool() | int() | float() | str() | dict() | list():
            return value
        case datetime() if timezone.is_aware(value):
            return timezone.localtime(value).isoformat()
        case date() | time():
            return value.isoformat()
        case timedelta():
            return duration_iso_string(value)
    return str(value) if row is None else field.value_to_string(row)
