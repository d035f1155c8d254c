"""Checks that the PostgreSQL role may use the engine's tables and functions, and the registered models' tables."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from django.apps import apps
from django.core.checks import CheckMessage, Error
from django.db import router
from django.db.models import Model

from flows.db.primary import alias, connection, fetch
from flows.db.routines import Routine
from flows.models import Token
from flows.registry import registry

_ALL = ("SELECT", "INSERT", "UPDATE", "DELETE")
#: Locking a row takes UPDATE, even if nothing is written.
_ON_RECORDS = ("SELECT", "UPDATE")

# A table or function that does not exist yet is passed over, so that `migrate` can make it.
_TABLES = """
    SELECT privilege, name FROM unnest(%s::text[], %s::text[]) AS needed (name, privilege)
    WHERE NOT CASE privilege
        WHEN 'UPDATE' THEN has_any_column_privilege(to_regclass(name), privilege)
        ELSE has_table_privilege(to_regclass(name), privilege)
    END
"""
_FUNCTIONS = """
    SELECT oid::regprocedure::text FROM pg_proc
    WHERE proname = ANY(%s) AND pg_function_is_visible(oid) AND NOT has_function_privilege(oid, 'EXECUTE') ORDER BY 1
"""
# The server leaves a schema that the role may not use out of the search path, so its tables seem not to exist.
_SCHEMAS = """
    SELECT quote_ident(nspname) FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
    WHERE relname = %s AND to_regclass(relname::text) IS NULL AND NOT has_schema_privilege(relnamespace, 'USAGE')
        AND quote_ident(nspname) = ANY(regexp_split_to_array(current_setting('search_path'), ' *, *'))
"""


def missing(databases: Sequence[str] | None = None, **kwargs: Any) -> list[CheckMessage]:
    if alias() not in (databases or ()) or connection().vendor != "postgresql":
        return []
    ((role,),) = fetch("SELECT quote_ident(current_user)")
    return [
        Error(
            f"The database role {role} lacks {privileges} on {target}, which flows needs.",
            hint=f"As the owner, run: GRANT {privileges} ON {target} TO {role};",
            id="flows.E016",
        )
        for privileges, target in _lacking()
    ]


def _lacking() -> Iterator[tuple[str, str]]:
    """Yield the privileges and the objects of each GRANT that is needed."""
    for (schema,) in fetch(_SCHEMAS, [Token._meta.db_table]):
        yield "USAGE", f"SCHEMA {schema}"
    quote = connection().ops.quote_name
    needed = dict.fromkeys((quote(model._meta.db_table), each) for model, wanted in _needs() for each in wanted)
    by_table, alike = defaultdict(list), defaultdict(list)
    for privilege, table in fetch(_TABLES, [list(column) for column in zip(*needed, strict=True)]):
        by_table[table].append(privilege)
    for table, privileges in by_table.items():
        alike[", ".join(privileges)].append(table)
    yield from ((privileges, f"TABLE {', '.join(tables)}") for privileges, tables in alike.items())
    routines = [each.name for model, _ in _needs() for each in model._meta.constraints if isinstance(each, Routine)]
    if functions := [name for (name,) in fetch(_FUNCTIONS, [routines])]:
        yield "EXECUTE", f"FUNCTION {', '.join(functions)}"


def _needs() -> Iterator[tuple[type[Model], tuple[str, ...]]]:
    for model in apps.get_models():
        if model._meta.app_label in ("flows", "django_q") and router.db_for_write(model) == alias():
            yield model, _ALL
    for registration in registry.models.values():
        for table in (registration.model, *registration.model._meta.get_parent_list()):
            yield table, _ON_RECORDS
