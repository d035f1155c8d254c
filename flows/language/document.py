"""YAML text as plain data, with the position of every key and item."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, NamedTuple

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.reader import ReaderError

from flows.exceptions import DefinitionError
from flows.language import maximums
from flows.language.text import refusal_at

#: The keys and indexes that lead from the top of the file to a value.
KeyPath = tuple[str | int, ...]

WORDS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
WHOLE = re.compile(r"[-+]?[0-9]+")
FRACTIONAL = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]{1,2})?")


class Whole(int):
    """An integer that keeps its spelling, so that `007` reaches a text field as it was typed."""

    text: str


class Fractional(Decimal):
    text: str


def as_text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return value.text if isinstance(value, Whole | Fractional) else str(value)


class Span(NamedTuple):
    """The offsets of a list or mapping in the text, and whether it is written in brackets."""

    start: int
    end: int
    bracketed: bool


@dataclass
class Document:
    text: str
    data: Any = None
    positions: dict[KeyPath, tuple[int, int]] = field(default_factory=dict)
    spans: dict[KeyPath, Span] = field(default_factory=dict)
    #: Keys given a second time, each with its position.
    repeats: list[tuple[KeyPath, tuple[int, int]]] = field(default_factory=list)

    def position(self, key_path: KeyPath) -> tuple[int, int]:
        """The line and column of a key path. If the file lacks it, those of its nearest parent."""
        while key_path and key_path not in self.positions:
            key_path = key_path[:-1]
        return self.positions.get(key_path, (1, 1))


def read_document(text: str) -> Document:
    document = Document(text)
    stream = _events(text)
    for event in stream:
        if isinstance(event, events.DocumentStartEvent):
            first = next(stream)
            if document.data is None:
                document.data = _Reader(document, stream).value(first, ())
            elif not (isinstance(first, events.ScalarEvent) and not first.value):
                message = "A file holds one YAML document. Remove this `---` and list every process under `processes`."
                raise refusal_at(text, event.start_mark.index, message)
    return document


def _events(text: str) -> Iterator[Any]:
    try:
        yield from YAML(typ="safe", pure=True).parse(text)
    except ReaderError as error:
        message = f"The character U+{error.character:04X} is not allowed. Remove it, and save the file as UTF-8."
        raise refusal_at(text, error.position, message) from None
    except MarkedYAMLError as error:
        raise _syntax_error(text, error) from None
    # ruamel raises the last three for a bad `%YAML` line, or an escape beyond Unicode.
    except (YAMLError, AssertionError, ValueError, OverflowError) as error:
        raise refusal_at(text, 0, f"This is not valid YAML: {error}.") from None


def _syntax_error(text: str, error: Any) -> DefinitionError:
    offset = (error.problem_mark or error.context_mark).index
    line = text[text.rfind("\n", 0, offset) + 1 :].partition("\n")[0]
    context = f" ({error.context} from line {error.context_mark.line + 1})" if error.context_mark else ""
    fix = "Check the indentation and brackets, and quote text that holds `: `, a comma or braces, or starts with @."
    if "\t" in line:
        fix = "This line has a tab, where YAML takes only spaces: replace it."
    elif line.startswith("```"):
        fix = "This line is a Markdown code fence: remove it."
    # Point to an earlier no-break space: YAML reads one as a letter, and only fails further on.
    elif (space := text.rfind("\xa0", 0, offset + len(line))) >= 0:
        number = text.count("\n", 0, space) + 1
        fix += f" Line {number} has a no-break space (U+00A0), which YAML does not take for a space."
    return refusal_at(text, offset, f"This is not valid YAML: {error.problem}{context}. {fix}")


@dataclass
class _Reader:
    document: Document
    stream: Iterator[Any]
    count: int = 0

    def value(self, event: Any, key_path: KeyPath) -> Any:
        self._admit(event, key_path)
        self.document.positions.setdefault(key_path, _position(event))
        if isinstance(event, events.ScalarEvent):
            return self._text(event) if event.style else _plain(self._text(event))
        found: Any = {} if isinstance(event, events.MappingStartEvent) else []
        while not isinstance(inner := next(self.stream), events.CollectionEndEvent):
            if isinstance(found, dict):
                self._entry(found, inner, key_path)
            elif len(found) == maximums.STEPS and key_path[2:] == ("steps",):
                raise self._refusal(inner, f"A process has at most {maximums.STEPS:,} steps. Split this one.")
            else:
                found.append(self.value(inner, (*key_path, len(found))))
        if len(key_path) <= 2:
            self.document.spans[key_path] = Span(event.start_mark.index, inner.end_mark.index, bool(event.flow_style))
        return found

    def _entry(self, mapping: dict[str, Any], key: Any, key_path: KeyPath) -> None:
        self._admit(key, key_path)
        if not isinstance(key, events.ScalarEvent):
            raise self._refusal(key, "A key is plain text, not a list or a mapping. Quote text that has braces.")
        name = self._text(key)
        key_path = (*key_path, name)
        self.document.positions.setdefault(key_path, _position(key))
        repeats_before = len(self.document.repeats)
        value = self.value(next(self.stream), key_path)
        if name in mapping:
            # Record the repeated key. Its value is dropped, so forget any repeats that were found inside it.
            self.document.repeats[repeats_before:] = [(key_path, _position(key))]
        mapping.setdefault(name, value)

    def _admit(self, event: Any, key_path: KeyPath) -> None:
        self.count += 1
        if event.anchor is not None:
            raise self._refusal(event, "Anchors and aliases (`&name`, `*name`) are not allowed. Write the value out.")
        if event.ctag is not None:
            raise self._refusal(event, "Tags (`!name`) are not allowed. Quote a value that starts with `!`.")
        if len(key_path) > maximums.NESTING:
            raise self._refusal(event, f"This is nested more than {maximums.NESTING} deep, which no definition needs.")
        if self.count > maximums.VALUES:
            raise self._refusal(event, f"A file holds at most {maximums.VALUES:,} keys and values. Split it.")

    def _text(self, event: Any) -> str:
        try:
            # Join surrogate pairs, since JSON spells a character beyond U+FFFF as two escapes.
            text: str = event.value.encode("utf-16", "surrogatepass").decode("utf-16")
        except UnicodeDecodeError:
            raise self._refusal(event, "This text has a lone surrogate, which cannot be stored. Remove it.") from None
        if "\0" in text:
            raise self._refusal(event, "This text has a NUL character, which cannot be stored. Remove it.")
        return text

    def _refusal(self, event: Any, message: str) -> DefinitionError:
        return refusal_at(self.document.text, event.start_mark.index, message)


def _position(event: Any) -> tuple[int, int]:
    return event.start_mark.line + 1, event.start_mark.column + 1


def _plain(text: str) -> Any:
    if text in WORDS:
        return WORDS[text]
    if len(text) > maximums.NUMBER_LENGTH or not FRACTIONAL.fullmatch(text):
        return text
    number = Whole(text) if WHOLE.fullmatch(text) else Fractional(text)
    number.text = text
    return number
