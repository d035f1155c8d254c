"""The hooks wrap a model's methods, since signals come outside a save's transaction and miss proxies and children."""

from __future__ import annotations

from collections.abc import Callable
from functools import update_wrapper
from typing import Any

from django.db.models import Model


def wrap(model: type[Model], name: str, around: Callable[..., Any]) -> None:
    """`around` is given the wrapped method, and then the object and the arguments."""

    def inherited(self: Model, *args: Any, **kwargs: Any) -> Any:
        # Looked up at each call: a child may put a mixin next in line, and a parent may be registered later.
        return getattr(super(model, self), name)(*args, **kwargs)

    wrapped = vars(model).get(name, inherited)

    def method(self: Model, *args: Any, **kwargs: Any) -> Any:
        return around(wrapped, self, *args, **kwargs)

    setattr(model, name, update_wrapper(method, getattr(model, name)))
