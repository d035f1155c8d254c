"""Finds the models and fields that a definition names."""

from __future__ import annotations

from collections.abc import Iterable
from enum import StrEnum
from functools import cache
from typing import Any, TypeAlias, cast

from django.db import models
from django.db.models import Model

from flows.language import former, maximums
from flows.language.graph import Path
from flows.language.problems import Location, listed, shown
from flows.registry import Registration, concrete, is_protected, labels_of, registry

Column: TypeAlias = "models.Field[Any, Any]"


class Kind(StrEnum):
    """The type of a value, in the words that error messages use."""

    TEXT = "text"
    NUMBER = "a number"
    FLAG = "true or false"
    DATE = "a date"
    ROW = "a related row"
    JSON = "a JSON value"
    OTHER = "another kind of value"


KINDS: tuple[tuple[Any, Kind], ...] = (
    (models.ForeignKey, Kind.ROW),
    (models.BooleanField, Kind.FLAG),
    ((models.CharField, models.TextField), Kind.TEXT),
    ((models.IntegerField, models.DecimalField, models.FloatField), Kind.NUMBER),
    (models.DateField, Kind.DATE),
    (models.JSONField, Kind.JSON),
)


def stored_as(field: Column) -> Column:
    return cast("Column", field.output_field) if isinstance(field, models.GeneratedField) else field


def kind_of(field: Column) -> Kind:
    return next((kind for classes, kind in KINDS if isinstance(stored_as(field), classes)), Kind.OTHER)


def related(field: Column) -> type[Model]:
    return cast("type[Model]", field.related_model)


def label(field: Column) -> str:
    return f"`{field.model.__name__}.{field.name}`"


def is_password(field: Column) -> bool:
    return "password" in field.name.lower() and kind_of(field) in (Kind.TEXT, Kind.JSON, Kind.OTHER)


def points_at(field: Column, model: type[Model]) -> bool:
    """Whether the field is a foreign key whose rows can be the model's."""
    if kind_of(field) is not Kind.ROW or getattr(field.remote_field, "parent_link", False):
        return False
    return issubclass(model, concrete(related(field))) or issubclass(related(field), model)


def members(model: type[Model]) -> dict[str, Column]:
    """Map each accepted spelling of a model's fields (snake_case, camelCase, PascalCase) to the field."""
    found, renamed = _members(model), former.current().fields
    for label in labels_of(model) if renamed else ():
        for old, new in renamed.get(label, {}).items():
            if field := found.get(new):
                found = _spellings(field, old + field.attname.removeprefix(field.name), old) | found
    return found


@cache
def _members(model: type[Model]) -> dict[str, Column]:
    fields = model._meta.concrete_fields
    found: dict[str, Column] = {"pk": model._meta.pk} if model._meta.pk in fields else {}
    for field in fields:
        found |= _spellings(field, field.attname, field.name)
    return found | {field.name: field for field in fields}


def _spellings(field: Column, *names: str) -> dict[str, Column]:
    pascal = ["".join(word[:1].upper() + word[1:] for word in name.split("_")) for name in names]
    return dict.fromkeys([*pascal, *(name[:1].lower() + name[1:] for name in pascal), *names], field)


def name_field(relation: Column) -> Column | None:
    """The related model's text field `name`, if it has one. A definition can refer to a row by it."""
    found = members(related(relation)).get("name")
    return found if found and kind_of(found) is Kind.TEXT else None


def find_model(name: str, candidates: Iterable[type[Model]], location: Location, missing: str) -> type[Model]:
    candidates = list(candidates)
    found = [model for model in candidates if name in (model.__name__, model._meta.label, model._meta.label_lower)]
    if not found:
        renamed = former.current().models.items()
        today = {new for old, new in renamed if name.lower() in (old.lower(), old.partition(".")[2])}
        found = [model for model in candidates if model._meta.label_lower in today]
    if len(found) > 1:
        labels = listed(model._meta.label for model in found)
        raise location.refuse(f"several apps have a model {shown(name)}. Write one of {labels}.")
    if not found:
        raise location.refuse(missing + location.suggest(name, (model.__name__ for model in candidates)))
    return found[0]


def find_registered(name: str, location: Location) -> Registration:
    missing = f"{shown(name)} is not a registered model: `flows.register`, in an app's flows.py, makes one."
    registrations = registry.models.values()
    declared = [each.model for each in registrations if each.declarations]
    others = [model for each in registrations for model in (each.model, *(one.model for one in each.declarations))]
    # A child or a proxy in another app must not make a registered model's name ambiguous.
    candidates = declared if any(name == model.__name__ for model in declared) else dict.fromkeys(others)
    label = concrete(find_model(name, candidates, location, missing))._meta.label_lower
    if new := former.current().outdated.get(label):
        raise location.refuse(f"the database has {label} as {new} now, and this code is from before that.")
    return registry.models[label]


def find_status(registration: Registration, location: Location) -> Column:
    if registration.status is None:
        name = registration.model.__name__
        raise location.refuse(
            f"`{name}` is registered without a status. Add one: `flows.register({name}, status=...)`."
        )
    return registration.status


def find_path(model: type[Model], text: str, location: Location) -> Path:
    names = text.strip().split(".", maximums.PATH_LENGTH)
    if len(names) > maximums.PATH_LENGTH:
        raise location.refuse(f"a path has at most {maximums.PATH_LENGTH} parts. Shorten {shown(text)}.")
    path: list[Column] = []
    for name in names:
        if path and kind_of(path[-1]) is not Kind.ROW:
            raise location.refuse(f"{label(path[-1])} is not a foreign key, so {shown(text)} cannot go on from it.")
        path.append(_member(related(path[-1]) if path else model, name, location))
    return tuple(path)


def find_column(model: type[Model], text: str, location: Location) -> Column:
    first, *rest = find_path(model, text, location)
    if rest:
        raise location.refuse(f"{shown(text)} is on another model. Name a field of `{model.__name__}` itself.")
    return first


def find_date(model: type[Model], text: str, location: Location) -> Path:
    path = find_path(model, text, location)
    if kind_of(path[-1]) is not Kind.DATE:
        raise location.refuse(f"{label(path[-1])} is not a date. Name a date or datetime field.")
    return path


def writable(field: Column, location: Location, target: Registration | None = None) -> Column:
    """`target` is the registration through which a setter writes the field."""
    if is_protected(field) and not (target and target.status == field and target.set_status):
        location.refuse_new(
            f"{label(field)} is protected, so only the model's own transitions may change it. Use a delegate, or "
            "register it as the status with `set_status=`."
        )
    if field.primary_key or getattr(field, "generated", False):
        what = "a primary key" if field.primary_key else "computed by the database"
        raise location.refuse(f"{label(field)} is {what}, which a flow never writes. Name another field.")
    return field


def _member(model: type[Model], name: str, location: Location) -> Column:
    field = members(model).get(name)
    if field is None:
        if hasattr(model, name) or any(other.name == name for other in model._meta.get_fields()):
            raise location.refuse(
                f"{shown(name)} is not a column of `{model.__name__}`. A path reaches only fields, along foreign keys: "
                "read anything else in a delegate."
            )
        columns = (field.name for field in model._meta.concrete_fields if not is_password(field))
        raise location.refuse(f"`{model.__name__}` has no field {shown(name)}.{location.suggest(name, columns)}")
    if is_password(field):
        raise location.refuse(
            f"{label(field)} is a password, which a definition never reads or writes. Use a delegate."
        )
    return field
