"""Camunda's typed values, to and from JSON values."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Annotated, Any

from pydantic import ConfigDict, Field, TypeAdapter

from flows.exceptions import InvalidInput

_UNSUPPORTED = ("bytes", "file", "object")


def format_date(instant: float) -> str:
    return datetime.fromtimestamp(instant, UTC).isoformat(timespec="milliseconds").replace("+00:00", "+0000")


def parse_date(text: str) -> float:
    moment = datetime.fromisoformat(text)
    if moment.tzinfo is None:
        raise ValueError("a date needs an offset, as in 2025-01-02T03:04:05.678+0000")
    return moment.timestamp()


def _whole(bits: int) -> Callable[[Any], int]:
    adapter: TypeAdapter[int] = TypeAdapter(Annotated[int, Field(ge=-(2 ** (bits - 1)), lt=2 ** (bits - 1))])
    return adapter.validate_python


def _date(text: str) -> str:
    parse_date(text)
    return text


def _nothing(value: Any) -> None:
    raise ValueError


_READERS: Mapping[str, Callable[[Any], Any]] = {
    "string": TypeAdapter(str, config=ConfigDict(coerce_numbers_to_str=True)).validate_python,
    "boolean": TypeAdapter(bool).validate_python,
    "short": _whole(16),
    "integer": _whole(32),
    "long": _whole(64),
    "double": TypeAdapter(float).validate_python,
    "date": _date,
    "json": json.loads,
    "xml": TypeAdapter(str).validate_python,
    "null": _nothing,
}


def read(name: str, type_name: str | None, value: Any) -> Any:
    """Convert a typed Camunda value to a JSON value. Errors never quote the value, which may be a secret."""
    if type_name is None:
        return value
    kind, subject = type_name.lower(), f"The variable {name[:100]!r}"
    if kind in _UNSUPPORTED:
        raise InvalidInput(f"{subject} has the type {type_name}, which is not supported. Vars are JSON: send a Json.")
    if kind not in _READERS:
        raise InvalidInput(f"{subject} has the unknown type {type_name[:100]!r}.")
    try:
        return None if value is None else _READERS[kind](value)
    except (ValueError, TypeError, OverflowError, RecursionError):
        hint = " Send the document as a string." if kind in ("json", "xml") and not isinstance(value, str) else ""
        raise InvalidInput(f"{subject} does not hold a valid {type_name}.{hint}") from None


def write(values: Mapping[str, Any], *, deserialize: bool) -> dict[str, dict[str, Any]]:
    written: dict[str, dict[str, Any]] = {}
    for name, value in values.items():
        type_name = _type_of(value)
        sent = json.dumps(value) if type_name == "Json" and not deserialize else value
        written[name] = {"type": type_name, "value": sent, "valueInfo": {}}
    return written


def _type_of(value: Any) -> str:
    match value:
        case None:
            return "Null"
        case bool():
            return "Boolean"
        case str():
            return "String"
        case float():
            return "Double"
        case int() if -(2**31) <= value < 2**31:
            return "Integer"
        case int() if -(2**63) <= value < 2**63:
            return "Long"
    return "Json"
