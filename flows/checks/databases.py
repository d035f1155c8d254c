"""Checks of the database that holds both the engine's tables and the records."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from django.apps import apps
from django.conf import settings
from django.core.checks import CheckMessage, Error, Warning
from django.db import router

from flows.db.primary import alias, connection
from flows.registry import registry

#: psycopg's IsolationLevel.READ_COMMITTED. The stricter levels have higher numbers.
_READ_COMMITTED = 2


def configured() -> Iterator[CheckMessage]:
    database, setting = connection(), f'DATABASES["{alias()}"]'
    options = database.settings_dict["OPTIONS"]
    if database.vendor not in ("sqlite", "postgresql"):
        yield Error(
            f"flows runs on PostgreSQL and SQLite, but {setting} uses {database.settings_dict['ENGINE']}.",
            hint="Move it to PostgreSQL, or route flows and the registered models to a database that is.",
            id="flows.E005",
        )
    elif database.vendor == "sqlite" and not database.features.can_return_columns_from_insert:
        yield Error(
            f"flows needs SQLite 3.35 or later, and {setting} has an older one.",
            hint="Use a Python that is built with a newer SQLite, or move to PostgreSQL.",
            id="flows.E005",
        )
    elif database.vendor == "sqlite" and str(options.get("transaction_mode")).upper() not in ("IMMEDIATE", "EXCLUSIVE"):
        yield Error(
            f'{setting} is SQLite with deferred transactions, which fail with "database is locked" beside a worker.',
            hint=f'Add "transaction_mode": "IMMEDIATE" to {setting}["OPTIONS"].',
            id="flows.E006",
        )
    elif database.vendor == "postgresql" and options.get("isolation_level") in (
        _READ_COMMITTED + 1,
        _READ_COMMITTED + 2,
    ):
        yield _too_isolated(f'Remove "isolation_level" from {setting}["OPTIONS"], at least for the workers.')


def server_isolation(databases: Sequence[str] | None = None, **kwargs: Any) -> list[CheckMessage]:
    """Check PostgreSQL's default isolation level, which applies if the connection's options set none."""
    database = connection()
    is_asked = alias() in (databases or ()) and database.vendor == "postgresql"
    if not is_asked or "isolation_level" in database.settings_dict["OPTIONS"]:
        return []
    with database.cursor() as cursor:
        cursor.execute("SHOW default_transaction_isolation")
        (level,) = cursor.fetchone()
    hint = f"default_transaction_isolation is '{level}'. Set it to 'read committed' for the workers' role."
    return [_too_isolated(hint)] if level in ("repeatable read", "serializable") else []


def routed() -> Iterator[CheckMessage]:
    registered = [registration.model for registration in registry.models.values()]
    for model in (*apps.get_app_config("flows").get_models(), *registered):
        if (home := router.db_for_write(model)) != alias():
            yield Error(
                f"A router puts {model._meta.label} on the database {home!r} and the engine's work on {alias()!r},"
                " so the two cannot commit together.",
                hint="Route every model of flows, and every registered model, to one database.",
                obj=model,
                id="flows.E007",
            )


def tenants() -> Iterator[CheckMessage]:
    """Refuse a copy of the tables for each of django-tenants' schemas. Apps that are only shared work."""
    if not hasattr(connection(), "set_tenant"):
        return
    listed = {"TENANT_APPS": getattr(settings, "TENANT_APPS", ())}
    if getattr(settings, "HAS_MULTI_TYPE_TENANTS", False):
        kinds, public = getattr(settings, "TENANT_TYPES", {}), getattr(settings, "PUBLIC_SCHEMA_NAME", "public")
        listed = {f'TENANT_TYPES["{kind}"]': given["APPS"] for kind, given in kinds.items() if kind != public}
    needed = {"flows", "django_q", *(registration.model._meta.app_label for registration in registry.models.values())}
    for app in apps.get_app_configs():
        spellings = {app.name, f"{type(app).__module__}.{type(app).__name__}"}
        for setting, names in listed.items():
            if app.label in needed and spellings & set(names):
                yield Error(
                    f"{setting} gives each tenant its own tables for {app.name}. Workers see only the public schema,"
                    " so a tenant's flows would never run.",
                    hint="List flows, django_q and the apps of registered models among the shared apps only.",
                    id="flows.E015",
                )


def _too_isolated(hint: str) -> CheckMessage:
    return Warning(
        "The isolation level is above READ COMMITTED, so a call holds a connection from its first read, and a dead"
        " worker's call is made again only after its time limit.",
        hint=hint,
        id="flows.W002",
    )
