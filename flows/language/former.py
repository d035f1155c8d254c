"""The names that models and fields used to have, by which a stored definition goes on finding them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class FormerNames:
    """Models go by their lower-case labels. A name that the code still has means what it says."""

    #: The models renamed since the definition was published, each with today's label.
    models: Mapping[str, str] = field(default_factory=dict)
    #: By today's label of a model, the same for its fields.
    fields: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    #: Every renamed model. Code that still has one is older than the database.
    outdated: Mapping[str, str] = field(default_factory=dict)


NONE = FormerNames()
_current = ContextVar("former_names", default=NONE)
current = _current.get


@contextmanager
def known(names: FormerNames) -> Iterator[None]:
    token = _current.set(names)
    try:
        yield
    finally:
        _current.reset(token)
