"""Collects a definition's problems, each with its location in the file."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import wraps
from typing import ParamSpec, TypeVar

from flows.exceptions import Problem
from flows.language import maximums
from flows.language.document import Document, KeyPath, as_text

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

#: Only this many of a file's problems get a "Did you mean", since finding near names is slow.
PROBLEMS_WITH_SUGGESTIONS = 50
NAMES_LISTED = 12


class Refused(Exception):
    """Raised to stop checking one part of a definition, once its problem has been recorded."""


def tolerant(check: Callable[Arguments, Result]) -> Callable[Arguments, Result | None]:
    """Wrap a check to return None instead of raising Refused, so that the other parts are still checked."""

    @wraps(check)
    def run(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result | None:
        try:
            return check(*args, **kwargs)
        except Refused:
            return None

    return run


def needed(part: Result | None) -> Result:
    """Return the part, or raise Refused if it is None. Its problem has been recorded already."""
    if part is None:
        raise Refused
    return part


def shown(value: object) -> str:
    """Quote a value for an error message: shortened, and on one line."""
    if isinstance(value, dict | list):
        return "a mapping" if isinstance(value, dict) else "a list"
    text = "null" if value is None else as_text(value)
    printable = "".join(char if char.isprintable() else repr(char)[1:-1] for char in text[: maximums.NAME_LENGTH])
    return f"`{printable}{'...' if len(text) > maximums.NAME_LENGTH else ''}`"


def listed(names: Iterable[object]) -> str:
    names = list(names)
    return ", ".join(map(shown, names[:NAMES_LISTED])) + (", ..." if len(names) > NAMES_LISTED else "")


@dataclass
class Problems:
    """The problems found so far in one file."""

    document: Document
    #: True when publishing. False when loading a stored definition, whose problems only mark steps as defective.
    strict: bool
    found: list[Problem] = field(default_factory=list)

    @contextmanager
    def defects(self) -> Iterator[list[str]]:
        """For a stored definition, move the problems found in the block into the yielded list, as messages."""
        reasons: list[str] = []
        before = len(self.found)
        yield reasons
        if not self.strict:
            reasons.extend(problem.message for problem in self.found[before:])
            del self.found[before:]


@dataclass(frozen=True)
class Location:
    """A key or item in the file, against which problems are recorded."""

    problems: Problems
    key_path: KeyPath = ()

    def at(self, *keys: str | int) -> Location:
        return Location(self.problems, (*self.key_path, *keys))

    @property
    def line(self) -> int:
        return self.problems.document.position(self.key_path)[0]

    def refuse(self, why: str, position: tuple[int, int] | None = None) -> Refused:
        """Records a problem. Raise the result to give up on the part at hand."""
        line, column = position or self.problems.document.position(self.key_path)
        owners, keys = self._owners()
        labels = [f"{kind} {shown(name)}" for kind, name in owners.items()]
        where = ", ".join([*labels, f"key {shown('.'.join(keys))}"] if keys else labels)
        problem = Problem(
            line=line,
            column=column,
            message=f"{where[0].upper()}{where[1:]}: {why}" if where else why[0].upper() + why[1:],
            process=owners.get("process"),
            step=owners.get("step"),
            key=keys[-1] if keys else None,
        )
        self.problems.found.append(problem)
        return Refused()

    def refuse_new(self, why: str) -> None:
        """Records a problem that bars publishing, but does not stop a stored definition from running."""
        if self.problems.strict:
            self.refuse(why)

    def suggest(self, word: str, names: Iterable[str]) -> str:
        """A sentence that offers the nearest of `names`, or lists them."""
        if len(self.problems.found) >= PROBLEMS_WITH_SUGGESTIONS:
            return ""
        folded = {name.casefold(): name for name in names}
        if nearest := get_close_matches(word[: maximums.NAME_LENGTH].casefold(), folded, n=1):
            return f" Did you mean {shown(folded[nearest[0]])}?"
        return f" Choose from {listed(folded.values())}." if folded else ""

    def _owners(self) -> tuple[dict[str, str], list[str]]:
        """The process, step or form that this location lies in, and the keys that lead on from there."""
        owners: dict[str, str] = {}
        data, rest = self.problems.document.data, self.key_path
        for section, kind in (("forms", "form"), ("processes", "process"), ("steps", "step")):
            if len(rest) > 1 and rest[0] == section and isinstance(index := rest[1], int):
                data, rest = data[section][index], rest[2:]
                name = data.get("name") if isinstance(data, dict) else None
                owners[kind] = name[: maximums.NAME_LENGTH] if isinstance(name, str) else f"#{index + 1}"
        if len(rest) > 1 and rest[0] == "args":
            rest = rest[1:]
        return owners, [key for key in rest if isinstance(key, str)]
