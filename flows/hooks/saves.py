"""A save commits together with what it starts, and a stale copy's save undoes no flow's write."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from django.db import router
from django.db.models import Model

from flows.db.primary import alias, atomic, rows_of
from flows.engine.attempts import step
from flows.hooks import saved
from flows.hooks.wrapping import wrap
from flows.records import tracking
from flows.records.rows import Rows
from flows.registry import Registration, registry


def watch(model: type[Model]) -> None:
    hooks = (("__init__", _init), ("refresh_from_db", _refresh), ("save_base", _save), ("_save_table", _write))
    for name, around in hooks:
        wrap(model, name, partial(around, model._meta.label_lower))


def _init(label: str, init: Callable[..., None], row: Model, /, *args: Any, **kwargs: Any) -> None:
    init(row, *args, **kwargs)
    tracking.remember(row, registry.models[label].protected)


def _refresh(label: str, refresh: Callable[..., Any], row: Model, /, *args: Any, **kwargs: Any) -> Any:
    result = refresh(row, *args, **kwargs)
    fields = args[1] if len(args) > 1 else kwargs.get("fields")
    tracking.remember(row, _protected(registry.models[label], row, fields))
    return result


def _save(label: str, save: Callable[..., None], row: Model, /, *args: Any, **kwargs: Any) -> None:
    options = dict(zip(("raw", "force_insert", "force_update", "using", "update_fields"), args, strict=False)) | kwargs
    if options.get("raw") or (options.get("using") or router.db_for_write(type(row), instance=row)) != alias():
        save(row, **options)
        return
    registration, update_fields = registry.models[label], options.get("update_fields")
    with atomic():
        stored = None if options.get("force_insert") else _keep_stored_values(registration, row, update_fields)
        with saved.noting(registration, row, stored):
            save(row, **options)


def _write(label: str, write: Callable[..., Any], row: Model, /, *args: Any, **kwargs: Any) -> Any:
    """Remembered here, before the post_save receivers run, since what they change is not stored."""
    result = write(row, *args, **kwargs)
    names = ("raw", "cls", "force_insert", "force_update", "using", "update_fields")
    options = dict(zip(names, args, strict=False)) | kwargs
    if not options.get("raw") and options.get("using") == alias():
        tracking.remember_written(row, _protected(registry.models[label], row, options.get("update_fields")))
    return result


def _protected(registration: Registration, row: Model, among: Collection[str] | None) -> Collection[str]:
    attnames = tracking.columns(row) if tracking.tracks_all(row) else registration.protected
    if among is None:
        return attnames
    named = {field.attname for field in row._meta.concrete_fields if field.name in among}
    return [name for name in attnames if name in named or name in among]


def _keep_stored_values(
    registration: Registration, row: Model, update_fields: Collection[str] | None
) -> dict[str, Any] | None:
    """Lock the row, and take over what is stored where the caller changed nothing. None if the row is new."""
    key = registration.key_of(row)
    if key is None:
        return None
    names = _protected(registration, row, update_fields)
    if not names and update_fields is not None:
        return {}
    table = rows_of(type(row) if tracking.tracks_all(row) else registration.model)
    found = list(table.filter(pk=key).select_for_update(no_key=True).order_by().values_list("pk", *names))
    if not found:
        return None
    stored = dict(zip(names, found[0][1:], strict=True))
    if not row._state.adding:
        changed = tracking.changed(row, names)
        if tracking.tracks_all(row) and registration.status and registration.status.attname in changed:
            step.check_may_write_status(Rows())
        untouched = stored.keys() - changed
        for name in untouched:
            if name not in row.__dict__ or tracking.differ(row.__dict__[name], stored[name]):
                setattr(row, name, stored[name])
        tracking.remember(row, untouched)
    return stored
