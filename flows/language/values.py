"""Turns a literal of the definition into a value of a field."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from datetime import datetime
from decimal import Decimal
from itertools import chain
from typing import Any

from django.conf import settings
from django.core.exceptions import ValidationError
from django.db import models
from django.db.models.enums import ChoicesType
from django.utils import timezone, translation

from flows.language.document import Fractional, Whole, as_text
from flows.language.graph import RowReference
from flows.language.members import Column, Kind, kind_of, label, name_field, related, stored_as
from flows.language.problems import Location, shown

NO_CHOICE = object()


def json_value(literal: Any) -> Any:
    if isinstance(literal, Whole):
        return int(literal)
    return float(literal) if isinstance(literal, Fractional) else literal


def match_choice(field: Column, literal: Any) -> Any:
    """Find a choice by its exact value, or else by value, enum name or label in any case. NO_CHOICE if none fits.

    Labels are read as the code writes them, and then in the site's language. The active language never counts.
    """
    for language in (None, settings.LANGUAGE_CODE):
        with translation.override(language):
            if (value := _match_choice(field, as_text(literal))) is not NO_CHOICE:
                break
    return value


def _match_choice(field: Column, text: str) -> Any:
    choices = [(getattr(value, "value", value), str(title)) for value, title in field.flatchoices if value is not None]
    for value, _ in choices:
        if as_text(value) == text:
            return value
    spellings = chain(
        ((value, as_text(value)) for value, _ in choices),
        _enum_names(field),
        choices,
        # Try labels with underscores for spaces, since an enum's default labels are made from its names.
        ((value, title.replace(" ", "_")) for value, title in choices),
    )
    return next((value for value, spelling in spellings if spelling.casefold() == text.casefold()), NO_CHOICE)


def _enum_names(field: Column) -> Iterator[tuple[Any, str]]:
    """Yield each choice's value and enum name. Django does not keep the enum, so it is looked for near the model."""
    nearby: list[Any] = [field.default.__class__]
    for scope in (*field.model.__mro__, sys.modules.get(field.model.__module__)):
        nearby.extend(getattr(scope, "__dict__", {}).values())
    for enum in nearby:
        # Use type(), because isinstance() would evaluate lazy objects.
        if type(enum) is ChoicesType and enum.choices == field.flatchoices:
            yield from zip(enum.values, enum.names, strict=True)


def choice(field: Column, literal: Any, location: Location) -> Any:
    if (value := match_choice(field, literal)) is NO_CHOICE:
        offer = location.suggest(as_text(literal), (as_text(value) for value, _ in field.flatchoices))
        raise location.refuse(f"{shown(literal)} is not a choice of {label(field)}.{offer}")
    return value


def field_value(field: Column, literal: Any, location: Location) -> Any:
    """The value to store for a literal that is not null."""
    if not as_text(literal).strip():
        raise location.refuse("the value is blank. To empty a field use `clearField`, or `null` in `set`.")
    if kind_of(field) is Kind.ROW:
        return _row(field, literal, location)
    if field.choices:
        return choice(field, literal, location)
    try:
        return _checked(field, literal)
    except ValidationError as error:
        raise location.refuse(f"{shown(literal)} does not fit {label(field)}. {_reasons(error)}") from None


def comparable(field: Column, literal: Any, location: Location) -> Any:
    """Convert a literal to the type of the field that it is compared with. It need not fit the column."""
    try:
        return _converted(stored_as(field), literal)
    except ValidationError as error:
        raise location.refuse(f"{shown(literal)} cannot be compared with {label(field)}. {_reasons(error)}") from None


def _reasons(error: ValidationError) -> str:
    return " ".join(error.messages)[:300]


def _row(field: Column, literal: Any, location: Location) -> RowReference:
    is_number = isinstance(literal, int) and not isinstance(literal, bool) and as_text(literal) == str(int(literal))
    if not name_field(field):
        try:
            _checked(related(field)._meta.pk, literal)
        except ValidationError:
            raise location.refuse(
                f"{shown(literal)} is not a key of `{related(field).__name__}`, which has no `name` field to look it "
                "up by. Write the row's primary key."
            ) from None
    return RowReference(int(literal) if is_number else as_text(literal))


def _checked(field: Column, literal: Any) -> Any:
    value = _converted(field, literal)
    for validator in field.validators:
        # A site's own validators may query, so only Django's are run.
        if validator.__module__ == "django.core.validators":
            try:
                validator(value)
            except (TypeError, AttributeError):
                raise ValidationError("It cannot be written as a literal: use a delegate.") from None
    return value


def _converted(field: Column, literal: Any) -> Any:
    kind = kind_of(field)
    if kind is Kind.JSON:
        return json_value(literal)
    if kind is Kind.FLAG:
        if as_text(literal).lower() not in ("true", "false"):
            raise ValidationError("Write `true` or `false`.")
        return as_text(literal).lower() == "true"
    if isinstance(field, models.BinaryField):
        raise ValidationError("It holds bytes: use a delegate.")
    try:
        value = field.to_python(as_text(literal))
    except (ValueError, ArithmeticError) as error:
        raise ValidationError(str(error)) from None
    if isinstance(value, float | Decimal) and not Decimal(value).is_finite():
        raise ValidationError("Write a finite number.")
    if isinstance(value, datetime) and not 1 < value.year < 9999:
        raise ValidationError("Write a year from 2 to 9998.")
    if isinstance(value, datetime) and timezone.is_aware(value) != settings.USE_TZ:
        convert = timezone.make_aware if settings.USE_TZ else timezone.make_naive
        return convert(value, timezone.get_default_timezone())
    return value
