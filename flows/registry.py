"""What definitions may touch: the registered models, their gates, and the delegates."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, TypeVar, overload

from django.core.exceptions import FieldDoesNotExist, ImproperlyConfigured
from django.db.models import BooleanField, DateField, Field, Model, Q

from flows.keys import key_text

Function = TypeVar("Function", bound=Callable[..., Any])
Gate = Callable[[Any], object]


#: The options that a child takes from its parent only if both have the same status field.
_STATUS_OPTIONS = ("lifecycle", "set_status")


@dataclass(frozen=True)
class Declaration:
    """One call of `register`: the class that it named, and the options that it gave."""

    model: type[Model]
    options: Mapping[str, Any]


@dataclass(frozen=True, kw_only=True, eq=False)
class Registration:
    """A table that flows may trigger on and write. Each child of a registered model has one too."""

    model: type[Model]
    #: Empty for a child that only inherits. Where two give one option, the later counts and a system check objects.
    declarations: tuple[Declaration, ...]
    #: Pairs each table that may hold one of its rows with the nearest table that certainly does. Itself and its parents
    #: come first, each paired with itself. Their other children follow.
    family: list[tuple[Registration, Registration]] = field(default_factory=list, repr=False)
    status: Field[Any, Any] | None = None
    owned: tuple[Field[Any, Any], ...] = ()
    lifecycle: Mapping[Any, tuple[Any, ...]] | None = None
    set_status: Callable[[Any, Any], object] | None = None
    document: Callable[[Any], Any] | None = None
    #: The flag or the time that a soft delete sets.
    deleted: Field[Any, Any] | None = None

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

    def is_deleted(self, row: Model) -> bool:
        return self.deleted is not None and bool(getattr(row, self.deleted.attname))

    @cached_property
    def not_deleted(self) -> Q:
        """A filter for the rows that are not soft-deleted."""
        if self.deleted is None:
            return Q()
        name = self.deleted.name
        return ~Q(**{name: True}) if isinstance(self.deleted, BooleanField) else Q(**{name: None})

    @cached_property
    def status_columns(self) -> list[str]:
        """The attribute names of its columns that are a status: to itself, to a parent or to a child."""
        statuses = {source.status for source, _ in self.family}
        return [column.attname for column in self.model._meta.concrete_fields if column in statuses]

    @cached_property
    def loaded_as(self) -> type[Model]:
        """The class of its records: the proxy, if the table was registered through one proxy and no other class."""
        named = {declaration.model for declaration in self.declarations}
        return named.pop() if len(named) == 1 else self.model


@dataclass(frozen=True, kw_only=True)
class Delegate:
    name: str
    function: Callable[..., Any]
    atomic: bool
    #: The most calls of it that one worker process makes at once.
    at_once: int | None = None


@dataclass
class Registry:
    models: dict[str, Registration] = field(default_factory=dict)
    gates: dict[str, list[tuple[Any, Gate]]] = field(default_factory=dict)
    delegates: dict[str, Delegate] = field(default_factory=dict)
    #: Delegates that another function displaced by taking their name; a system check reports them.
    displaced: list[Delegate] = field(default_factory=list)
    #: Grows with each registration, so that graphs bound to older registrations are not reused.
    revision: int = 0

    def add_model(self, model: type[Model], **given: Any) -> None:
        """Take in a call of `register`. It adds to any earlier one for the same table."""
        if model._meta.abstract or model._meta.is_composite_pk:
            raise ImproperlyConfigured(f"flows.register({model.__name__}): it needs a table with a one-column key.")
        options = {name: value for name, value in given.items() if value is not None}
        earlier = self.registration_of(model)
        for name in options.keys() & _STATUS_OPTIONS:
            if "status" not in options and not (earlier and earlier.status):
                raise ImproperlyConfigured(f"flows.register({model.__name__}): {name}= needs status= too.")
        if not callable(options.get("set_status", callable)):
            raise ImproperlyConfigured(f"flows.register({model.__name__}): set_status= takes a function.")
        options["owned"] = tuple(_column(model, name) for name in _as_tuple(options.get("owned", ())))
        if "status" in options:
            options["status"] = _column(model, options["status"])
        if "deleted" in options:
            mark = options["deleted"] = _column(model, options["deleted"])
            if not (isinstance(mark, BooleanField) or (isinstance(mark, DateField) and mark.null)):
                raise ImproperlyConfigured(
                    f"flows.register({model.__name__}): deleted= takes a flag, or a date or time that may be null."
                )
        if "lifecycle" in options:
            options["lifecycle"] = {old: _as_tuple(new) for old, new in options["lifecycle"].items()}
        self.resolve(Declaration(model, options))

    def resolve(self, *added: Declaration) -> None:
        """Work out every table's registration from the declarations, in whatever order those were made."""
        declarations = [*(each for table in self.models.values() for each in table.declarations), *added]
        declared = [concrete(declaration.model) for declaration in declarations]
        for table in dict.fromkeys(each for model in declared for each in (model, *_children(model))):
            options: dict[str, Any] = {}
            for ancestor in reversed((table, *table._meta.get_parent_list())):
                own = tuple(each for each in declarations if concrete(each.model) is ancestor)
                for declaration in own:
                    options = _overridden(options, declaration.options)
            self.models[table._meta.label_lower] = Registration(model=table, declarations=own, **options)
        for registration in self.models.values():
            lineage = self.lineage_of(registration.model)
            family = {each: each for each in lineage}
            for parent in lineage:
                for child in _children(parent.model):
                    family.setdefault(self.models[child._meta.label_lower], parent)
            registration.family[:] = family.items()
        self.revision += 1

    def registration_of(self, model: type[Model]) -> Registration | None:
        """The registration of the model itself, or of the model that it proxies."""
        return next(iter(self.lineage_of(model)), None)

    def lineage_of(self, model: type[Model]) -> list[Registration]:
        """The registrations that a row of the model falls under: its own and its parents'."""
        return [self.models[label] for label in labels_of(model) if label in self.models]

    def family_of(self, model: type[Model]) -> list[tuple[Registration, Registration]]:
        registration = self.models.get(labels_of(model)[0])
        return registration.family if registration else []


registry = Registry()


def concrete(model: type[Model]) -> type[Model]:
    return model._meta.concrete_model or model


@cache
def labels_of(model: type[Model]) -> tuple[str, ...]:
    """The labels of the model's table and of its parents' tables, nearest first."""
    table = concrete(model)
    return tuple(each._meta.label_lower for each in (table, *table._meta.get_parent_list()))


def is_protected(column: Field[Any, Any]) -> bool:
    """Whether the field refuses assignment, as django-fsm's does when only transitions may change it."""
    return getattr(column, "protected", False) is True


def gate(model: type[Model], *, status: Any) -> Callable[[Function], Function]:
    """Guard the flow's writes of `status`. The function refuses with a ValidationError or an EngineError."""

    def add(function: Function) -> Function:
        registry.gates.setdefault(concrete(model)._meta.label_lower, []).append((status, function))
        return function

    return add


@overload
def delegate(function: Function, /) -> Function: ...
@overload
def delegate(
    *, name: str | None = None, atomic: bool = True, at_once: int | None = None
) -> Callable[[Function], Function]: ...
def delegate(
    function: Any = None, /, *, name: str | None = None, atomic: bool = True, at_once: int | None = None
) -> Any:
    """Let definitions call a function, under its own name or `name`. It is given a `flows.Step`."""

    def add(function: Function) -> Function:
        if not callable(function):
            raise ImproperlyConfigured(f"flows.delegate takes a function. Write flows.delegate(name={function!r}).")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise ImproperlyConfigured(f"{source_of(function)} has a `yield`, so calling it would run none of it.")
        if at_once is not None and (type(at_once) is not int or at_once < 1):
            raise ImproperlyConfigured(f"{source_of(function)}: at_once is a whole number, 1 or more, not {at_once!r}.")
        added = Delegate(name=name or function.__name__, function=function, atomic=atomic, at_once=at_once)
        earlier = registry.delegates.get(added.name)
        if earlier and source_of(earlier.function) != source_of(function):
            registry.displaced.append(earlier)
        registry.delegates[added.name] = added
        registry.revision += 1
        return function

    return add if function is None else add(function)


def source_of(function: Callable[..., Any]) -> str:
    return f"{function.__module__}.{getattr(function, '__qualname__', type(function).__name__)}"


def _children(model: type[Model]) -> Iterator[type[Model]]:
    for subclass in model.__subclasses__():
        if not (subclass._meta.proxy or subclass._meta.abstract or subclass._meta.swapped):
            yield subclass
        yield from _children(subclass)


def _overridden(options: dict[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    if given.get("status", options.get("status")) != options.get("status"):
        options = {name: value for name, value in options.items() if name not in _STATUS_OPTIONS}
    return {**options, **given, "owned": tuple(dict.fromkeys((*options.get("owned", ()), *given["owned"])))}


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
