"""Turns users' saves and deletes into the engine's events. A model that is not registered is never touched."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from django.db.models import Model

from flows.hooks import deletes, saves
from flows.registry import concrete, registry


def register(
    model: type[Model],
    *,
    status: str | None = None,
    owned: Iterable[str] = (),
    lifecycle: Mapping[Any, Iterable[Any]] | None = None,
    document: Callable[[Any], Any] | None = None,
) -> None:
    """Let definitions trigger on and write a model, with its proxies and children.

    `status` names the status field, and `owned` the other fields that flows write: saving a stale copy keeps their
    stored values. `lifecycle` maps each status to those that a flow may move it to. `document` makes what
    `attach: print` attaches, as (file name, content, media type).
    """
    is_new = concrete(model)._meta.label_lower not in registry.models
    registration = registry.add_model(model, status, owned, lifecycle, document)
    if is_new:
        saves.watch(registration.model)
        deletes.watch(registration.model)
