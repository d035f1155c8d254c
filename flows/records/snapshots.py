"""A deleted record's last values, kept as JSON."""

from __future__ import annotations

from typing import Any

from django.db.models import Model

from flows.db.primary import alias
from flows.models import Rename
from flows.registry import labels_of


def take(row: Model) -> dict[str, Any]:
    return {
        field.attname: None if field.value_from_object(row) is None else _plain(field.value_to_string(row))
        for field in row._meta.concrete_fields
        if field.name != "password"
    }


def restore(model: type[Model], snapshot: dict[str, Any]) -> Model:
    fields, snapshot = model._meta.concrete_fields, as_named_here(model, snapshot)
    values = [_value(field, snapshot.get(field.attname)) for field in fields]
    return model.from_db(alias(), [field.attname for field in fields], values)


def as_named_here(model: type[Model], snapshot: dict[str, Any]) -> dict[str, Any]:
    """The snapshot with this code's names for the fields. Older or newer code may have taken it."""
    fields = model._meta.concrete_fields
    if snapshot.keys() <= {field.attname for field in fields}:
        return snapshot
    lacking = {field.name for field in fields if field.attname not in snapshot}
    for one, other in Rename.objects.filter(model__in=labels_of(model)).values_list("old", "new"):
        if lacking & {one, other}:
            snapshot = renamed(snapshot, one, other) if other in lacking else renamed(snapshot, other, one)
    return snapshot


def renamed(snapshot: dict[str, Any], old: str, new: str) -> dict[str, Any]:
    # A foreign key is kept under its attribute's name.
    suffix = "" if old in snapshot else "_id"
    return {new + suffix if name == old + suffix else name: value for name, value in snapshot.items()}


def _value(field: Any, kept: Any) -> Any:
    return None if kept is None else (field.output_field if field.generated else field).to_python(kept)


def _plain(value: Any) -> Any:
    # A JSONField hands back its value as it is, and a file field its name.
    return value if isinstance(value, str | int | float | list | dict) else str(value)
