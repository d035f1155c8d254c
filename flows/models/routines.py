"""Statements that PostgreSQL keeps as functions, since planning one of them takes longer than running it.

The server caches a function's plans. Unlike prepared statements, that holds through any connection pooler.
"""

from __future__ import annotations

from typing import Any

from django.db.models import BaseConstraint


class Routine(BaseConstraint):
    """A PL/pgSQL function. It sits among its model's constraints, so that migrations create and replace it.

    It returns the model's row type, which makes PostgreSQL drop it with the table.
    """

    def __init__(self, *, name: str, parameters: str, body: str) -> None:
        super().__init__(name=name)
        self.parameters, self.body = parameters, body

    def create_sql(self, model: Any, schema_editor: Any) -> Any:
        if schema_editor.connection.vendor != "postgresql":
            return None
        # A plan that was made while the table was small must not go on reading all of it.
        return (
            f"CREATE FUNCTION {self.name}({self.parameters}) RETURNS {model._meta.db_table} LANGUAGE plpgsql"
            f" SET enable_seqscan = off AS $$ {self.body} $$"
        )

    def constraint_sql(self, model: Any, schema_editor: Any) -> Any:
        if statement := self.create_sql(model, schema_editor):
            schema_editor.deferred_sql.append(statement)

    def remove_sql(self, model: Any, schema_editor: Any) -> Any:
        return f"DROP FUNCTION {self.name}" if schema_editor.connection.vendor == "postgresql" else None

    def validate(self, *args: Any, **kwargs: Any) -> None:
        """It forbids no values."""

    def deconstruct(self) -> Any:
        path, args, kwargs = super().deconstruct()
        return path, args, kwargs | {"parameters": self.parameters, "body": self.body}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Routine) and self.deconstruct() == other.deconstruct()

    def __hash__(self) -> int:
        return hash(self.name)
