"""Helpers that read an exception's text, its chain of causes and its traceback."""

from collections.abc import Iterator
from contextlib import suppress
from traceback import walk_tb


def text_of(error: BaseException) -> str:
    """The error's text, or its class's name where the text is empty or cannot be had."""
    with suppress(Exception):
        if text := str(error):
            return text
    return type(error).__name__


def causes(error: BaseException) -> Iterator[BaseException]:
    """Yield the error, then each `__cause__`. `__context__` is left out: it may be an unrelated, handled error."""
    seen: set[int] = set()
    link: BaseException | None = error
    while link is not None and id(link) not in seen:
        seen.add(id(link))
        yield link
        link = link.__cause__


def passed_through(error: BaseException, package: str, function: str) -> bool:
    """Whether the error came out of a function of that name in that package."""
    return any(
        frame.f_code.co_name == function and frame.f_globals.get("__name__", "").startswith(package)
        for frame, _ in walk_tb(error.__traceback__)
    )
