"""Turns users' saves and deletes into the engine's events. A model that is not registered is never touched."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from django.db.models import Model
from django.db.models.signals import class_prepared
from django.dispatch import receiver

from flows.hooks import deletes, loads, saves, soft_deletes
from flows.registry import concrete, registry


def register(
    model: type[Model],
    *,
    status: str | None = None,
    owned: Iterable[str] = (),
    lifecycle: Mapping[Any, Iterable[Any]] | None = None,
    set_status: Callable[[Any, Any], object] | None = None,
    document: Callable[[Any], Any] | None = None,
    deleted: str | None = None,
) -> None:
    """Let definitions trigger on and write a model, with its proxies and children.

    `status` names the status field, and `owned` other fields that forms should show as read-only. `lifecycle` maps
    each status to those that a flow may move it to. `set_status(record, status)` makes a flow's change of status,
    where the model has a method for that. `document` makes what `attach: print` attaches, as (file name, content,
    media type). `deleted` names the flag or the time that a soft delete sets.
    """
    registry.add_model(
        model,
        status=status,
        owned=owned,
        lifecycle=lifecycle,
        set_status=set_status,
        document=document,
        deleted=deleted,
    )
    _watch(concrete(model))


@receiver(class_prepared)
def _watch_late_subclass(sender: type[Model], **kwargs: Any) -> None:
    if any(map(loads.is_watched, sender.__mro__)):
        registry.resolve()
        _watch(sender)


def _watch(model: type[Model]) -> None:
    """Hook the class and all its subclasses, each once."""
    if not model._meta.abstract and not loads.is_watched(model):
        loads.watch(model)
        saves.watch(model)
        if not model._meta.proxy:
            deletes.watch(model)
    if not model._meta.abstract and soft_deletes.columns_of(model):
        soft_deletes.watch(model)
    for subclass in model.__subclasses__():
        _watch(subclass)
