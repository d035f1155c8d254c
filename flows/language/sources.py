"""Cuts one process, and the forms that it uses, out of a file that holds several."""

from __future__ import annotations

import re
from collections.abc import Sequence

from flows.language.document import Document

#: Matches the header of a YAML block scalar that keeps its trailing blank lines, such as `|+`.
KEEPS_BLANK_LINES = re.compile(r"[|>]\d?\+")


def source_of(document: Document, process: int, forms: Sequence[int]) -> str:
    if len(document.data["processes"]) == 1:
        return document.text
    source = "processes:\n" + _item(document, "processes", process)
    if forms:
        source += "forms:\n" + "".join(_item(document, "forms", form) for form in forms)
    return source


def _item(document: Document, section: str, index: int) -> str:
    text, whole, item = document.text, document.spans[section,], document.spans[section, index]
    if whole.bracketed:
        return f"  - {text[item.start : item.end]}\n"
    start, depth = _dash(text, item.start)
    if following := document.spans.get((section, index + 1)):
        end = _dash(text, following.start)[0]
    else:
        end = _line_start(text, whole.end) if whole.end < len(text) else len(text)
    lines = text[_over_comments(text, start, depth) : _over_comments(text, end, depth)]
    if KEEPS_BLANK_LINES.search(lines):
        return lines.removesuffix("\n") + "\n"
    return lines[: len(lines.rstrip())] + lines[len(lines.rstrip()) :].partition("\n")[0] + "\n"


def _line_start(text: str, offset: int) -> int:
    return text.rfind("\n", 0, offset) + 1


def _dash(text: str, offset: int) -> tuple[int, int]:
    """Find the dash of the list item at `offset`. Return the start of its line, and its indentation."""
    start = _line_start(text, offset)
    while start and not text[start:offset].lstrip().startswith("-"):
        start, offset = _line_start(text, start - 1), start
    return start, text.index("-", start) - start


def _over_comments(text: str, start: int, depth: int) -> int:
    """Moves up from a line's start over the comments that introduce it: those no deeper than the list's dashes."""
    above = start
    while above:
        above, end = _line_start(text, above - 1), above
        line = text[above:end]
        if line[: depth + 1].lstrip().startswith("#"):
            start = above
        elif line.strip():
            break
    return start
