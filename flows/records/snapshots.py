"""A deleted record's last values, kept as JSON."""

from __future__ import annotations

from typing import Any

from django.db.models import Model

from flows.db.primary import alias


def take(row: Model) -> dict[str, Any]:
    return {
        field.attname: None if field.value_from_object(row) is None else _plain(field.value_to_string(row))
        for field in row._meta.concrete_fields
        if field.name != "password"
    }


def restore(model: type[Model], snapshot: dict[str, Any]) -> Model:
    fields = model._meta.concrete_fields
    values = [_value(field, snapshot.get(field.attname)) for field in fields]
    return model.from_db(alias(), [field.attname for field in fields], values)


def _value(field: Any, kept: Any) -> Any:
    return None if kept is None else (field.output_field if field.generated else field).to_python(kept)


def _plain(value: Any) -> Any:
    # A JSONField hands back its value as it is, and a file field its name.
    return value if isinstance(value, str | int | float | list | dict) else str(value)
