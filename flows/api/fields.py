"""Base serializers and fields. They ignore the formats in the site's REST_FRAMEWORK setting."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Mapping
from datetime import MAXYEAR, MINYEAR, datetime
from typing import Any

from django.db.models import BigIntegerField
from django.http import QueryDict
from drf_spectacular.utils import extend_schema_field, inline_serializer
from rest_framework import ISO_8601, serializers

from flows.models.fields import NAME_LENGTH

LARGEST = BigIntegerField.MAX_BIGINT


class Output(serializers.Serializer[Any]):
    # Base of all our serializers. It prefixes their OpenAPI names with "Flow", as a site may have its own "Task".
    # These base classes have comments because drf-spectacular would publish an inherited docstring.

    def __init_subclass__(cls) -> None:
        cls.Meta = type("Meta", (), {"ref_name": f"Flow{cls.__name__.removesuffix('Serializer')}"})  # type: ignore[attr-defined]


class Input(Output):
    # Base of request serializers. It refuses an unknown key, and suggests the nearest known one.

    def to_internal_value(self, data: Any) -> Any:
        if isinstance(data, Mapping) and (unknown := [key for key in data if key not in self.fields]):
            raise serializers.ValidationError({key[:NAME_LENGTH]: self._stranger(key) for key in unknown[:20]})
        return super().to_internal_value(data)

    def _stranger(self, key: str) -> list[Any]:
        nearest = difflib.get_close_matches(key[:NAME_LENGTH], list(self.fields), 1)
        hint = f"Did you mean {nearest[0]!r}?" if nearest else f"It takes: {', '.join(self.fields) or 'nothing'}."
        return serializers.ValidationError(f"This operation has no such key. {hint}", "unknown").detail  # type: ignore[return-value]


class Query(Input):
    # Base of query strings. It refuses an empty value, because `?process=$UNSET` must not match everything.

    def to_internal_value(self, data: QueryDict) -> Any:
        plain: dict[str, Any] = {}
        for key, values in data.lists():
            is_list = isinstance(self.fields.get(key), serializers.ListField)
            if key in self.fields and len(values) > 1 and not is_list:
                raise serializers.ValidationError({key: ["Give this only once."]}, "repeated")
            plain[key] = values if is_list else values[0]
        return super().to_internal_value(plain)


class Moment(serializers.DateTimeField):
    format = ISO_8601
    input_formats = [ISO_8601]

    def enforce_timezone(self, value: datetime) -> datetime:
        # Refuse the first and the last year, where converting to another time zone can overflow.
        if not MINYEAR < value.year < MAXYEAR:
            self.fail("overflow")
        return super().enforce_timezone(value)


@extend_schema_field({"oneOf": [{"type": "string"}, {"type": "integer"}]})
class RecordKey(serializers.CharField):
    def __init__(self, **options: Any) -> None:
        super().__init__(trim_whitespace=False, **options)


def name(**options: Any) -> serializers.CharField:
    return serializers.CharField(max_length=NAME_LENGTH, **options)


def number(*, min_value: int = -LARGEST, **options: Any) -> serializers.IntegerField:
    return serializers.IntegerField(min_value=min_value, max_value=LARGEST, **options)


def one_of(component: str, values: Iterable[str], **options: Any) -> Any:
    """A text field whose OpenAPI enum has its own name. drf-spectacular warns if several are all called `state`."""
    schema = {"type": "string", "enum": list(values)}
    return extend_schema_field(schema, f"Flow{component}")(type(component, (serializers.CharField,), {}))(**options)


def results(item: type[Output]) -> Any:
    """The serializer of a short list that is not paged. Like a page, it puts the items under `results`."""
    return inline_serializer(f"{item.Meta.ref_name}List", {"results": item(many=True)})  # type: ignore[attr-defined]
