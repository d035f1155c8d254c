"""The scalar types of the schema, such as names and durations, each with its own error messages."""

from __future__ import annotations

import re
from decimal import Decimal
from typing import Annotated, Any

from pydantic import BeforeValidator, PlainValidator

from flows.language import maximums
from flows.language.document import as_text
from flows.language.durations import Duration
from flows.language.problems import shown

_AMOUNT = r"[0-9]{1,12}([.,][0-9]{1,9})?"
ISO_DURATION = re.compile(
    rf"P(?=.)([0-9]{{1,12}}Y)?([0-9]{{1,12}}M)?({_AMOUNT}W)?({_AMOUNT}D)?"
    rf"(T(?=.)({_AMOUNT}H)?({_AMOUNT}M)?({_AMOUNT}S)?)?"
)


def _scalar(value: Any) -> Any:
    if isinstance(value, dict) and list(value.values()) == [None]:
        quoted = shown('"{' + next(iter(value)) + '}"')
        raise ValueError(f"YAML reads bare braces as a mapping. Put them in quotes: {quoted}.")
    if isinstance(value, dict | list):
        raise ValueError(f"it takes a single value, not {shown(value)}.")
    return value


def _label(value: Any) -> str:
    return "" if value is None else as_text(_scalar(value))


def _text(value: Any) -> str:
    if not (text := _label(value)).strip():
        raise ValueError("it is blank. Give it a value.")
    return text


def valid_name(value: Any) -> str:
    name = _text(value).strip()
    if len(name) > maximums.NAME_LENGTH:
        raise ValueError(
            f"a name has at most {maximums.NAME_LENGTH} characters, and this has {len(name):,}. Shorten it."
        )
    if not name.isprintable():
        raise ValueError(f"{shown(name)} has a line break or an invisible character. Remove it.")
    return name


def _duration(value: Any) -> Duration:
    if not isinstance(value, str) or not ISO_DURATION.fullmatch(value):
        raise ValueError(
            f"{shown(value)} is not a positive ISO 8601 duration. Write one like `PT30S`, `PT5M` or `P3D`."
        )
    try:
        duration = Duration.parse(value)
    except OverflowError:
        duration = None
    if duration is None or duration.seconds > maximums.DURATION_YEARS * 365.25 * 86400:
        raise ValueError(f"{shown(value)} is longer than {maximums.DURATION_YEARS} years. Shorten it.")
    if duration.seconds <= 0:
        raise ValueError(f"{shown(value)} is no time at all. Write a positive duration, such as `PT1S`.")
    return duration


def number(least: int, most: int, *, whole: bool = False) -> PlainValidator:
    def check(value: Any) -> float:
        is_number = isinstance(value, int if whole else int | Decimal) and not isinstance(value, bool)
        if not is_number or not least <= value <= most:
            given = f"the text {shown(value)}" if isinstance(value, str) else shown(value)
            raise ValueError(f"it takes a {'whole ' * whole}number from {least:,} to {most:,}, not {given}.")
        return int(value) if whole else float(value)

    return PlainValidator(check, json_schema_input_type=int if whole else float)


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


Scalar = Annotated[Any, PlainValidator(_scalar, json_schema_input_type=str | float | bool | None)]
Label = Annotated[str, PlainValidator(_label, json_schema_input_type=str | float)]
Text = Annotated[str, PlainValidator(_text, json_schema_input_type=str | float | bool)]
Name = Annotated[str, PlainValidator(valid_name, json_schema_input_type=str | int)]
Period = Annotated[Duration, PlainValidator(_duration, json_schema_input_type=str)]
#: Lists, where a lone item may stand for a list of one.
Names = Annotated[list[Name], BeforeValidator(_as_list, json_schema_input_type=list[str] | str)]
Texts = Annotated[list[Text], BeforeValidator(_as_list, json_schema_input_type=list[str] | str)]
Scalars = Annotated[list[Scalar], BeforeValidator(_as_list, json_schema_input_type=list[str | int] | str | int)]
