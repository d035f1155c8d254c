"""A save commits together with what it starts, and a stale copy's save undoes no flow's write."""

from __future__ import annotations

from collections.abc import Collection
from functools import wraps
from typing import Any

from django.db import router
from django.db.models import Model

from flows.engine import events
from flows.engine.batch import Happening
from flows.language.graph import Event
from flows.models.base import alias, atomic, rows_of
from flows.records import memory
from flows.registry import Registration, registry


def watch(model: type[Model]) -> None:
    """Wraps methods, since signals come outside the save's transaction and miss proxies and children."""
    label = model._meta.label_lower
    target: Any = model
    init, refresh, save = (
        _inherited(model, "__init__"),
        _inherited(model, "refresh_from_db"),
        _inherited(model, "save_base"),
    )

    @wraps(model.__init__)
    def __init__(self: Model, *args: Any, **kwargs: Any) -> None:
        init(self, *args, **kwargs)
        memory.remember(self, registry.models[label].protected)

    @wraps(model.refresh_from_db)
    def refresh_from_db(self: Model, using: str | None = None, fields: Any = None, *args: Any, **kwargs: Any) -> None:
        fields = None if fields is None else list(fields)
        refresh(self, using, fields, *args, **kwargs)
        memory.remember(self, _among(self, _watched(registry.models[label], self), fields))

    @wraps(model.save_base)
    def save_base(
        self: Model,
        raw: bool = False,
        force_insert: Any = False,
        force_update: bool = False,
        using: str | None = None,
        update_fields: Collection[str] | None = None,
    ) -> None:
        using = using or router.db_for_write(type(self), instance=self)
        options = {"raw": raw, "force_insert": force_insert, "force_update": force_update, "using": using}
        if raw or using != alias():
            save(self, **options, update_fields=update_fields)
            return
        if update_fields is None and not force_insert and memory.is_lent(self):
            update_fields = memory.changes_to_save(self)
            if not update_fields:
                return
        registration = registry.models[label]
        with atomic():
            stored = None if force_insert else _keep_stored_values(registration, self, update_fields)
            save(self, **options, update_fields=update_fields)
            memory.remember_written(self, _among(self, _watched(registration, self), update_fields))
            events.dispatch([_happening(registration, self, stored)])

    target.__init__, target.refresh_from_db, target.save_base = __init__, refresh_from_db, save_base


def _inherited(model: type[Model], name: str) -> Any:
    """The method that we wrap. One that is inherited is looked up at each call, as a parent may be registered later."""
    if name in vars(model):
        return vars(model)[name]
    return lambda self, *args, **kwargs: getattr(super(model, self), name)(*args, **kwargs)


def _watched(registration: Registration, row: Model) -> Collection[str]:
    return memory.columns(row) if memory.is_lent(row) else registration.protected


def _among(row: Model, attnames: Collection[str], fields: Collection[str] | None) -> Collection[str]:
    if fields is None:
        return attnames
    named = {field.attname for field in row._meta.concrete_fields if field.name in fields}
    return [name for name in attnames if name in named or name in fields]


def _keep_stored_values(
    registration: Registration, row: Model, update_fields: Collection[str] | None
) -> dict[str, Any] | None:
    """Lock the row, and take over what is stored where the caller changed nothing. None if the row is new."""
    key = _key(registration, row)
    if key is None:
        return None
    saved = _among(row, registration.protected, update_fields)
    if not saved and not row._state.adding:
        return {}
    query = rows_of(registration.model).filter(pk=key).select_for_update(no_key=True).order_by()
    found = list(query.values_list("pk", *saved))
    if not found:
        return None
    stored = dict(zip(saved, found[0][1:], strict=True))
    if not row._state.adding:
        untouched = stored.keys() - memory.changed(row, saved)
        for name in untouched:
            if name not in row.__dict__ or row.__dict__[name] != stored[name]:
                setattr(row, name, stored[name])
        memory.remember(row, untouched)
    return stored


def _happening(registration: Registration, row: Model, stored: dict[str, Any] | None) -> Happening:
    status, raised = registration.status, {Event.CREATE if stored is None else Event.UPDATE}
    key = _key(registration, row)
    if stored and status and status.attname in stored:
        value = getattr(row, status.attname)
        if value != stored[status.attname]:
            # What the caller set may be an expression, or the same value in another type.
            value = rows_of(registration.model).filter(pk=key).values_list(status.attname, flat=True).first()
        if value != stored[status.attname]:
            raised.add(Event.TRANSITION)
    text = str(registration.model._meta.pk.to_python(key))
    return Happening(source=registration, key=text, events=frozenset(raised), saved=row)


def _key(registration: Registration, row: Model) -> Any:
    key = getattr(row, registration.model._meta.pk.attname)
    if key is None and row._meta.pk.one_to_one and row._meta.parents:
        key = row.pk
    return None if hasattr(key, "resolve_expression") else key
