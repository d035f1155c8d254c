"""Wraps a model's methods. Signals would not do: they come outside a save's transaction, and miss subclasses."""

from __future__ import annotations

from collections.abc import Callable
from functools import update_wrapper
from typing import Any

from django.db.models import Model

from flows.records import observers


def wrap(model: type[Model], name: str, around: Callable[..., Any], *, subclasses: bool = True) -> None:
    """Replace a method by `around`, which is given the wrapped method, the object and the arguments.

    Without `subclasses` it applies only to objects of this very class, so it runs once where each class is wrapped.
    """

    def inherited(self: Model, *args: Any, **kwargs: Any) -> Any:
        # Looked up at each call: a child may put a mixin next in line, and a parent may be registered later.
        return getattr(super(model, self), name)(*args, **kwargs)

    own = vars(model).get(name)
    wrapped = own or inherited

    def method(self: Model, *args: Any, **kwargs: Any) -> Any:
        if subclasses or type(self) is model:
            return around(wrapped, self, *args, **kwargs)
        return wrapped(self, *args, **kwargs)

    observers.hooks[method] = own and observers.hooks.get(own, own)
    setattr(model, name, update_wrapper(method, getattr(model, name)))
