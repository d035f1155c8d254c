import json
from dataclasses import asdict
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

from errorcodes.entries import GlossaryEntry, describe, glossary

HEADINGS = ("Code", "Name", "Range", "Retryable", "Meaning")


class Command(BaseCommand):
    help = "Print the glossary of error codes, custom ones included."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("codes", nargs="*", type=int, metavar="code", help="Print only these codes.")
        parser.add_argument("--format", choices=FORMATS, default="text")

    def handle(self, *args: Any, codes: list[int], format: str, **options: Any) -> str:
        if unknown := [str(code) for code in codes if describe(code) is None]:
            raise CommandError(f"The glossary has no code {', '.join(unknown)}.")
        return FORMATS[format]([entry for entry in glossary() if not codes or entry.code in codes])


def _cells(entry: GlossaryEntry) -> tuple[str, ...]:
    meaning = " ".join(str(entry.description).split())
    return str(entry.code), str(entry.name), entry.range, "yes" if entry.retryable else "no", meaning


def _text(entries: list[GlossaryEntry]) -> str:
    rows = [HEADINGS, *map(_cells, entries)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _markdown(entries: list[GlossaryEntry]) -> str:
    rows = [HEADINGS, ("---",) * len(HEADINGS), *map(_cells, entries)]
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in rows)


def _json(entries: list[GlossaryEntry]) -> str:
    return json.dumps([asdict(entry) | {"range": entry.range} for entry in entries], indent=2, default=str)


FORMATS = {"text": _text, "markdown": _markdown, "json": _json}
