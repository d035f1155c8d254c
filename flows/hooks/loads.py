"""Makes objects of registered models remember their stored values, wherever Django reads or writes those for them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cache, update_wrapper, wraps
from typing import Any

from django.db.models import Model, QuerySet
from django.db.models.query_utils import DeferredAttribute

from flows.db.primary import alias
from flows.hooks.wrapping import wrap
from flows.records import loaded, tracking

#: The classes that are watched, each with the `from_db` that it defined itself, if any.
_own_from_db: dict[type[Any], Any] = {}


def watch(model: type[Model]) -> None:
    _watch_bulk_methods()
    _watch_from_db(model)
    wrap(model, "refresh_from_db", _refresh, subclasses=False)


def is_watched(model: type[Any]) -> bool:
    return model in _own_from_db


def _watch_from_db(model: type[Model]) -> None:
    own = _own_from_db[model] = vars(model).get("from_db")

    def inherited(cls: type[Model], *args: Any, **kwargs: Any) -> Any:
        return super(model, cls).from_db(*args, **kwargs)  # type: ignore[misc]

    # For speed, the model's own rows go straight to the nearest `from_db` that is not a hook.
    defined = (_own_from_db.get(base, vars(base).get("from_db")) for base in model.__mro__)
    load = next(filter(None, defined)).__func__
    hook = loaded.remembering_loads(model, load, own.__func__ if own else inherited)
    # Django 6.1 reads the signature to learn whether it may pass `fetch_mode`.
    model.from_db = classmethod(update_wrapper(hook, load))  # type: ignore[assignment, method-assign]


def _refresh(refresh: Callable[..., Any], row: Model, /, *args: Any, **kwargs: Any) -> Any:
    model = type(row)
    # An override may load more of these than it was asked for.
    deferred = [name for name in tracking.columns(model) if name not in row.__dict__]
    options = dict(zip(("using", "fields", "from_queryset"), args, strict=False)) | kwargs
    names, held = tracking.attnames(model, options.get("fields")), row.__dict__
    # An edit outlives the refresh if the queryset defers its column.
    edits = {} if options.get("from_queryset") is None else {name: held[name] for name in tracking.changed(row, names)}
    result = refresh(row, *args, **kwargs)
    loaded_again = [name for name in names if name not in edits or held.get(name) is not edits[name]]
    tracking.remember(row, [*loaded_again, *deferred])
    return result


@cache
def _watch_bulk_methods() -> None:
    """These send no signal and call no method of the model's, so Django's own are wrapped, once."""
    create, update = QuerySet.bulk_create, QuerySet.bulk_update

    @wraps(create)
    def bulk_create(self: QuerySet[Any], *args: Any, **kwargs: Any) -> Any:
        rows = create(self, *args, **kwargs)
        _remember_written(self, rows, None)
        return rows

    @wraps(update)
    def bulk_update(self: QuerySet[Any], objs: Iterable[Any], fields: Any, *args: Any, **kwargs: Any) -> Any:
        rows = tuple(objs)
        count = update(self, rows, fields, *args, **kwargs)
        _remember_written(self, rows, fields)
        return count

    QuerySet.bulk_create, QuerySet.bulk_update = bulk_create, bulk_update  # type: ignore[method-assign]
    # Django 6.1's FETCH_PEERS loads a deferred column for many objects at once.
    if fetch := getattr(DeferredAttribute, "fetch_many", None):

        @wraps(fetch)
        def fetch_many(self: Any, instances: Sequence[Model]) -> None:
            name = self.field.attname
            lacking = [row for row in instances if is_watched(type(row)) and name not in row.__dict__]
            fetch(self, instances)
            for row in lacking:
                tracking.remember(row, [name])

        DeferredAttribute.fetch_many = fetch_many  # type: ignore[assignment, method-assign]


def _remember_written(queryset: QuerySet[Any], rows: Iterable[Model], fields: Any) -> None:
    if is_watched(queryset.model) and queryset.db == alias():
        tracking.remember_all_written(rows, tracking.attnames(queryset.model, fields))
