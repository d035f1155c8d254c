"""Turns users' saves and deletes into the engine's events."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from django.db.models import Model

from flows.registry import registry


def register(
    model: type[Model],
    *,
    status: str | None = None,
    owned: Iterable[str] = (),
    lifecycle: Mapping[Any, Iterable[Any]] | None = None,
    document: Callable[[Any], Any] | None = None,
) -> None:
    registry.add_model(model, status, owned, lifecycle, document)
