"""Options and value types that several subcommands share."""

from __future__ import annotations

import getpass
from argparse import ArgumentParser, ArgumentTypeError, Namespace

from flows.exceptions import InvalidInput

_LARGEST = 2**63 - 1


def name(text: str) -> str:
    """Parse a name. An empty one is refused: it is likely an unset shell variable, and must not match everything."""
    if not text or not text.isprintable():
        raise ArgumentTypeError(f"it must be printable text that is not empty, not {text!r}")
    return text


def number(text: str) -> int:
    if abs(value := int(text)) > _LARGEST:
        raise ValueError(text)
    return value


def pair(text: str) -> tuple[str, str]:
    left, equals, right = text.partition("=")
    if not left or not equals:
        raise ArgumentTypeError("it must be a name, then =, then a value")
    return left, right


def mapping(option: str, pairs: list[tuple[str, str]]) -> dict[str, str]:
    found: dict[str, str] = {}
    for key, value in pairs:
        if found.setdefault(key, value) != value:
            raise InvalidInput(f"{option} gives {key!r} two different values.")
    return found


def add_actor(parser: ArgumentParser) -> None:
    parser.add_argument("--by", type=name, metavar="NAME", help="Who is doing it. By default, your login name.")


def add_reason(parser: ArgumentParser) -> None:
    parser.add_argument("--reason", default="", help="Why, for the record.")


def add_confirmation(parser: ArgumentParser) -> None:
    parser.add_argument(
        "-y", "--yes", "--no-input", "--noinput", action="store_false", dest="interactive", help="Do not ask first."
    )


def actor(options: Namespace) -> str:
    try:
        return f"{options.by or getpass.getuser()} (command line)"
    except (KeyError, OSError):
        # A container may run under an id that has no name.
        return "command line"
