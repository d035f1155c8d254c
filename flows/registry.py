"""What definitions may touch: the registered models, their gates, and the delegates."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, TypeVar, overload

from django.core.exceptions import FieldDoesNotExist, ImproperlyConfigured
from django.db.models import Field, Model

from flows.keys import key_text

Function = TypeVar("Function", bound=Callable[..., Any])
Gate = Callable[[Any], object]


@dataclass(frozen=True, kw_only=True, eq=False)
class Registration:
    """A model that flows may trigger on and write."""

    model: type[Model]
    status: Field[Any, Any] | None
    owned: tuple[Field[Any, Any], ...]
    lifecycle: Mapping[Any, tuple[Any, ...]] | None
    document: Callable[[Any], Any] | None

    @cached_property
    def label(self) -> str:
        """`billing.invoice`: how the engine's tables name the model."""
        return self.model._meta.label_lower

    def key_of(self, row: Model) -> str | None:
        """The row's key as the engine's tables hold it, or None if it has none yet."""
        key = getattr(row, self.model._meta.pk.attname)
        if key is None and row._meta.pk.one_to_one and row._meta.parents:
            key = row.pk
        return None if key is None or hasattr(key, "resolve_expression") else key_text(self.model, key)

    @cached_property
    def protected(self) -> tuple[str, ...]:
        """The attribute names of the fields whose stored value a stale copy's save() keeps."""
        return tuple(dict.fromkeys(field.attname for field in (self.status, *self.owned) if field))


@dataclass(frozen=True, kw_only=True)
class Delegate:
    name: str
    function: Callable[..., Any]
    atomic: bool

    @cached_property
    def is_async(self) -> bool:
        return inspect.iscoroutinefunction(self.function)


@dataclass
class Registry:
    models: dict[str, Registration] = field(default_factory=dict)
    gates: dict[str, list[tuple[Any, Gate]]] = field(default_factory=dict)
    delegates: dict[str, Delegate] = field(default_factory=dict)
    #: Delegates that another function displaced by taking their name; a system check reports them.
    displaced: list[Delegate] = field(default_factory=list)
    #: Grows with each registration, so that graphs bound to older registrations are not reused.
    revision: int = 0

    def add_model(
        self,
        model: type[Model],
        status: str | None,
        owned: Iterable[str],
        lifecycle: Mapping[Any, Iterable[Any]] | None,
        document: Callable[[Any], Any] | None,
    ) -> Registration:
        if model._meta.abstract or model._meta.is_composite_pk:
            raise ImproperlyConfigured(f"flows.register({model.__name__}): it needs a table with a one-column key.")
        if lifecycle is not None and status is None:
            raise ImproperlyConfigured(f"flows.register({model.__name__}): a lifecycle needs status= too.")
        registration = Registration(
            model=concrete(model),
            status=_column(model, status) if status else None,
            owned=tuple(_column(model, name) for name in _as_tuple(owned)),
            lifecycle=None if lifecycle is None else {old: _as_tuple(new) for old, new in lifecycle.items()},
            document=document,
        )
        self.models[registration.label] = registration
        self.revision += 1
        return registration

    def registration_of(self, model: type[Model]) -> Registration | None:
        """The registration of the model itself, of the model it proxies, or of its nearest registered parent."""
        return next(iter(self.lineage_of(model)), None)

    def lineage_of(self, model: type[Model]) -> list[Registration]:
        """The registrations that a row of the model falls under: its own and its parents'."""
        return [self.models[label] for label in labels_of(model) if label in self.models]


registry = Registry()


def concrete(model: type[Model]) -> type[Model]:
    return model._meta.concrete_model or model


@cache
def labels_of(model: type[Model]) -> tuple[str, ...]:
    """The labels of the model's table and of its parents' tables, nearest first."""
    table = concrete(model)
    return tuple(each._meta.label_lower for each in (table, *table._meta.get_parent_list()))


def gate(model: type[Model], *, status: Any) -> Callable[[Function], Function]:
    """Guard the flow's writes of `status`. The function refuses with a ValidationError or an EngineError."""

    def add(function: Function) -> Function:
        registry.gates.setdefault(concrete(model)._meta.label_lower, []).append((status, function))
        return function

    return add


@overload
def delegate(function: Function, /) -> Function: ...
@overload
def delegate(*, name: str | None = None, atomic: bool = True) -> Callable[[Function], Function]: ...
def delegate(function: Any = None, /, *, name: str | None = None, atomic: bool = True) -> Any:
    """Let definitions call a function, under its own name or `name`. It is given a `flows.Step`."""

    def add(function: Function) -> Function:
        if not callable(function):
            raise ImproperlyConfigured(f"flows.delegate takes a function. Write flows.delegate(name={function!r}).")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise ImproperlyConfigured(f"{source_of(function)} has a `yield`, so calling it would run none of it.")
        added = Delegate(name=name or function.__name__, function=function, atomic=atomic)
        earlier = registry.delegates.get(added.name)
        if earlier and source_of(earlier.function) != source_of(function):
            registry.displaced.append(earlier)
        registry.delegates[added.name] = added
        registry.revision += 1
        return function

    return add if function is None else add(function)


def source_of(function: Callable[..., Any]) -> str:
    return f"{function.__module__}.{getattr(function, '__qualname__', type(function).__name__)}"


def _as_tuple(values: Iterable[Any]) -> tuple[Any, ...]:
    return (values,) if isinstance(values, str | int) else tuple(values)


def _column(model: type[Model], name: str) -> Field[Any, Any]:
    try:
        found = model._meta.get_field(name)
    except FieldDoesNotExist:
        found = None
    if not isinstance(found, Field) or found not in model._meta.concrete_fields or found.primary_key:
        raise ImproperlyConfigured(f"flows.register({model.__name__}): {name!r} is not one of its writable columns.")
    return found
