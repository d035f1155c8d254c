"""The command's output: tables and bars on a terminal, and plain, unwrapped lines in a pipe.

rich is imported on first use, which keeps it out of `flows health`.
"""

from __future__ import annotations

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

_PIPE_WIDTH = 10_000


def plain(value: object) -> str:
    """One line in which nothing can drive a terminal: control characters are spelt out."""
    text = " ".join(str(value).split())
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"


def time_of(moment: datetime | None) -> str:
    if moment is None:
        return ""
    return f"{timezone.localtime(moment) if moment.tzinfo else moment:%Y-%m-%d %H:%M:%S}"


@dataclass(frozen=True)
class Column:
    heading: str
    style: str = ""
    is_number: bool = False
    #: Whether it is the one to give way in a narrow terminal.
    wraps: bool = False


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
        """Prints nothing if there are no rows."""
        from rich import box
        from rich.table import Table
        from rich.text import Text

        table = Table(box=box.SIMPLE_HEAD if self._is_live else None, pad_edge=False, show_edge=False)
        for column in columns:
            justify = "right" if column.is_number else "left"
            table.add_column(
                column.heading,
                style=column.style,
                justify=justify,  # type: ignore[arg-type]
                no_wrap=not column.wraps,
                overflow="fold",
            )
        for row in rows:
            table.add_row(*(Text(plain(cell)) for cell in row))
        if table.row_count:
            self.say(title, "bold")
            with self._console.capture() as drawn:
                self._console.print(table)
            self._stdout.write("".join(f"{line.rstrip()}\n" for line in drawn.get().splitlines()) + "\n")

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
        from rich.console import Console

        return Console(
            file=cast(IO[str], _Verbatim(self._stdout)),
            force_terminal=self._is_live or self._has_color,
            color_system="standard" if self._has_color else None,
            width=None if self._is_live else _PIPE_WIDTH,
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
