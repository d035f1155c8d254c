"""The process language: text in, checked and immutable graphs out. It writes nothing and makes no query.

The parsers are imported on first use, which keeps them out of Django's start-up.
"""

from __future__ import annotations

from os import PathLike
from typing import TYPE_CHECKING, Any

from flows.language import former

if TYPE_CHECKING:
    from flows.language.graph import Call, Process

__all__ = ["json_schema", "load", "parse", "read_file", "unguarded_calls"]


def parse(text: str) -> list[Process]:
    """The processes of a definition file. Raises a DefinitionError that holds every problem."""
    from flows.language.compiler import compile_file

    return compile_file(text, strict=True)


def load(source: str, names: former.FormerNames = former.NONE) -> Process:
    """The process in a stored `Process.source`. What the code no longer has is marked in the graph, not refused."""
    from flows.language.compiler import compile_file

    with former.known(names):
        return compile_file(source, strict=False)[0]


def read_file(path: str | PathLike[str]) -> str:
    """The text of a definition file. Raises a DefinitionError if it is too large or is not UTF-8."""
    from flows.language.text import read_text

    return read_text(path)


def json_schema() -> dict[str, Any]:
    """A JSON Schema of definition files, for editors."""
    from flows.language.schema import file_schema

    return file_schema()


def unguarded_calls(process: Process) -> list[Call]:
    """The calls whose last failure has no route, and so stalls the instance."""
    from flows.language.graph import Call, Notify

    return [
        step
        for step in process.steps.values()
        if isinstance(step, Call) and not step.failure.handled and not (isinstance(step, Notify) and step.for_each)
    ]
