"""Finds where this code's models and the database disagree, as they do for a while during a deploy."""

from __future__ import annotations

import re

from django.apps import apps
from django.db import DatabaseError, connections, router, transaction
from django.db.models import Model

from errorcodes import is_conflict
from errorcodes.chains import causes, text_of
from flows.db.primary import connection, execute, is_lock_timeout
from flows.state import Mismatch

#: By table, the last mismatch that this process has met. It is only a hint, and is checked again before use.
_met: dict[str, Mismatch] = {}


def mismatch_behind(error: BaseException) -> Mismatch | None:
    """The mismatch that a database error names, if there is one. Call it once the failed work is rolled back."""
    cause = next((link for link in causes(error) if isinstance(link, DatabaseError)), None)
    if cause is None or is_conflict(cause) or is_lock_timeout(cause):
        return None
    # Only the names are read, as the words between them depend on the database and its language.
    names = set(re.findall(r"\w+", text_of(cause).partition("\n")[0]))
    for model in _models():
        table = model._meta.db_table
        if table in names or names & _columns(model):
            for column in sorted(_differences(model)):
                if (column or table) in names:
                    found = _met[table] = {"table": table, "column": column}
                    return found
    return None


def reason(mismatch: Mismatch) -> str | None:
    """Say how this code and the database disagree on that table or column, or return None if they agree."""
    table, column = mismatch["table"], mismatch["column"]
    model = next((model for model in _models() if model._meta.db_table == table), None)
    if model is None or column not in _differences(model):
        _met.pop(table, None)
        return None
    if not column:
        return f"The database has no table {table}, which the model {model._meta.label} needs."
    if column in _columns(model):
        return f"The database has no column {table}.{column}, which the model {model._meta.label} needs."
    return f"The model {model._meta.label} has no field for the column {table}.{column}, which needs a value."


def reason_not_to_load(model: type[Model]) -> str | None:
    """Why reading the model's rows would fail as it has before. It makes no query if it never has."""
    for each in (model, *model._meta.get_parent_list()) if _met else ():
        mismatch = _met.get(each._meta.db_table)
        if mismatch and mismatch["column"] in {"", *_columns(each)} and (why := reason(mismatch)):
            return why
    return None


def lock_table(model: type[Model]) -> None:
    """Wait for the transactions that have read the table, and keep others from it until this one ends."""
    if connection().vendor == "postgresql":
        execute(f"LOCK TABLE {connection().ops.quote_name(model._meta.db_table)}")


def _models() -> list[type[Model]]:
    return [model for model in apps.get_models(include_auto_created=True) if model._meta.managed and _columns(model)]


def _columns(model: type[Model]) -> set[str]:
    return {field.column for field in model._meta.local_concrete_fields if field.column}


def _differences(model: type[Model]) -> set[str]:
    """The columns that only one of the model and its table has, or just "" if there is no such table."""
    database, table = connections[router.db_for_write(model)], model._meta.db_table
    try:
        with transaction.atomic(using=database.alias), database.cursor() as cursor:
            if table not in database.introspection.table_names(cursor, include_views=True):
                return {""}
            cursor.execute(f"SELECT * FROM {database.ops.quote_name(table)} LIMIT 0")
            return _columns(model) ^ {column[0] for column in cursor.description}
    except DatabaseError:
        # A migration may have the table locked. The error at hand is then dealt with as any other.
        return set()
