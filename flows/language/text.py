"""Reads a definition's text, checks its size and encoding, and normalises it for the YAML parser."""

from __future__ import annotations

from os import PathLike

from flows.exceptions import DefinitionError, Problem
from flows.language import maximums

TOO_LARGE = "The definition is larger than 1 MB. Split it into several files."


def refusal_at(text: str, offset: int, message: str) -> DefinitionError:
    line, column = text.count("\n", 0, offset) + 1, offset - text.rfind("\n", 0, offset)
    return DefinitionError([Problem(line=line, column=column, message=message)])


def read_text(path: str | PathLike[str]) -> str:
    with open(path, "rb") as file:
        content = file.read(maximums.FILE_BYTES + 1)
    if len(content) > maximums.FILE_BYTES:
        raise refusal_at("", 0, TOO_LARGE)
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode()
        message = f"The file is not UTF-8: it has the byte 0x{error.object[error.start]:02X} here. Save it as UTF-8."
        raise refusal_at(before, len(before), message) from None


def normalised(text: str) -> str:
    """The text without a BOM, and with Unix line ends."""
    if not isinstance(text, str):
        raise refusal_at("", 0, f"A definition is text, not {type(text).__name__}.")
    if len(text) > maximums.FILE_BYTES or len(text.encode(errors="replace")) > maximums.FILE_BYTES:
        raise refusal_at("", 0, TOO_LARGE)
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
