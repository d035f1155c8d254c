"""The command's output: tables and bars on a terminal, and plain, unwrapped lines in a pipe.

rich is imported on first use, which keeps it out of `flows health`.
"""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import IO, TYPE_CHECKING, cast

from django.core.management.base import CommandError, OutputWrapper
from django.utils import timezone

from flows.operations.base import Progress

if TYPE_CHECKING:
    from rich.console import Console

_UNWRAPPED = 100_000
_INDENT = "    "


def plain(value: object) -> str:
    """Format a value as one line, with control characters escaped so that they cannot affect the terminal."""
    text = " ".join(str(value).split())
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"


def time_of(moment: datetime | None) -> str:
    if moment is None:
        return ""
    return f"{timezone.localtime(moment) if moment.tzinfo else moment:%Y-%m-%d %H:%M}"


@dataclass(frozen=True)
class Column:
    heading: str
    style: str = ""
    is_number: bool = False
    #: Whether the column holds long text. It must be the last, and a terminal shows it under its row.
    is_prose: bool = False


class Terminal:
    def __init__(self, stdout: OutputWrapper, *, no_color: bool, force_color: bool) -> None:
        self._stdout = stdout
        self._is_live = stdout.isatty()
        self._has_color = force_color or (self._is_live and not no_color)

    def say(self, message: str, style: str = "") -> None:
        if style and self._has_color:
            self._console.print(plain(message), style=style, soft_wrap=True)
        else:
            self._stdout.write(plain(message))

    def table(self, title: str, columns: Sequence[Column], rows: Iterable[Sequence[object]]) -> None:
        """Print a table under its title, or nothing if there are no rows."""
        cells = [[plain(cell) for cell in row] for row in rows]
        if not cells:
            return
        self.say(title, "bold")
        prose = [row.pop() if self._is_live and columns[-1].is_prose else "" for row in cells]
        heading, *lines = self._lines(columns[: len(cells[0])], cells)
        self._stdout.write(heading)
        for line, text in zip(lines, prose, strict=True):
            self._stdout.write(line)
            for part in textwrap.wrap(text, max(self._console.width - len(_INDENT), 1)):
                self._stdout.write(_INDENT + part)
        self._stdout.write("")

    def _lines(self, columns: Sequence[Column], rows: list[list[str]]) -> list[str]:
        """Format the heading and one line for each row. Lines never wrap, so that a name or a key can be copied."""
        from rich.table import Table
        from rich.text import Text

        table = Table(box=None, pad_edge=False, header_style="dim")
        for column in columns:
            table.add_column(
                column.heading, style=column.style, justify="right" if column.is_number else "left", no_wrap=True
            )
        for row in rows:
            table.add_row(*map(Text, row))
        console = self._new_console(width=_UNWRAPPED)
        with console.capture() as drawn:
            console.print(table)
        return [line.rstrip() for line in drawn.get().splitlines()]

    @contextmanager
    def progress(self, description: str, total: int | None) -> Iterator[Progress]:
        from rich import progress

        columns = (description, progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeElapsedColumn())
        if not self._is_live:
            yield lambda count: None
            return
        with progress.Progress(*columns, console=self._console, transient=True) as bar:
            task = bar.add_task(description, total=total)
            yield lambda count: bar.advance(task, count)

    def confirm(self, question: str) -> None:
        self._stdout.write(f"{plain(question)} [y/N] ", ending="")
        self._stdout.flush()
        try:
            answer = input()
        except EOFError:
            self._stdout.write("")
            raise CommandError("Nothing was done: there is no input to confirm from. Pass --yes.") from None
        if answer.strip().lower() not in ("y", "yes"):
            raise CommandError("Nothing was done.")

    @cached_property
    def _console(self) -> Console:
        return self._new_console()

    def _new_console(self, width: int | None = None) -> Console:
        from rich.console import Console

        return Console(
            file=cast(IO[str], _Verbatim(self._stdout)),
            force_terminal=self._is_live or self._has_color,
            color_system="standard" if self._has_color else None,
            width=width,
            markup=False,
            emoji=False,
            highlight=False,
        )


class _Verbatim:
    """The command's stdout, without the line end that Django adds to each write."""

    def __init__(self, stdout: OutputWrapper) -> None:
        self._stdout = stdout
        self.flush = stdout.flush

    def write(self, text: str) -> None:
        self._stdout.write(text, ending="")
