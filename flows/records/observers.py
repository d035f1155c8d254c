"""Tells whether any code would notice a model's save(). Where none would, a flow's write can be a plain UPDATE."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

from django.db import models
from django.db.models import Field, Model
from django.db.models.signals import post_save, pre_save

#: Each method that the hooks have put on a model, with the model's own method that it wraps, if there was one.
hooks: dict[Callable[..., Any], Callable[..., Any] | None] = {}

_SAVING_METHODS = ("save", "save_base", "_save_parents", "_save_table", "_do_update")
#: These set `auto_now` values and store uploads, and do nothing else.
_STOCK_PRE_SAVES = {
    kind.pre_save for kind in (Field, models.DateField, models.DateTimeField, models.TimeField, models.FileField)
}


def is_observed(model: type[Model]) -> bool:
    """Not cached, as receivers may be connected at any time."""
    return (
        bool(post_save.receivers and post_save.has_listeners(model))
        or runs_code_before_writing(model)
        or has_own_pre_save(model)
    )


def runs_code_before_writing(model: type[Model]) -> bool:
    """Whether the model has a pre_save receiver, or overrides any part of save()."""
    if pre_save.receivers and pre_save.has_listeners(model):
        return True
    for own in _namespaces(model):
        for name in _SAVING_METHODS:
            if name in own and hooks.get(own[name], own[name]) is not None:
                return True
    return False


@cache
def has_own_pre_save(model: type[Model]) -> bool:
    """Whether one of its fields computes a value as it is saved."""
    return any(type(field).pre_save not in _STOCK_PRE_SAVES for field in model._meta.concrete_fields)


@cache
def _namespaces(model: type[Model]) -> list[Any]:
    return [vars(base) for base in model.__mro__ if base not in Model.__mro__]
