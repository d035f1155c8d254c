"""Statements that PostgreSQL keeps as functions, since planning one of them takes longer than running it.

The server caches a function's plans. Unlike prepared statements, that holds through any connection pooler.
"""

from __future__ import annotations

from typing import Any

from django.db.models import BaseConstraint

from flows.state import REPORT_SQL

#: The SQLSTATE that `flows_report` raises when the token no longer has the claim.
CLAIM_LOST = "FL001"


def is_claim_lost(error: BaseException) -> bool:
    return getattr(error.__cause__, "sqlstate", None) == CLAIM_LOST


class Routine(BaseConstraint):
    """A PL/pgSQL function. It sits among a model's constraints, so that migrations create and replace it."""

    def __init__(self, *, name: str, signature: str, body: str) -> None:
        super().__init__(name=name)
        self.signature, self.body = signature, " ".join(body.split())

    def create_sql(self, model: Any, schema_editor: Any) -> Any:
        if schema_editor.connection.vendor != "postgresql":
            return None
        # Sequential scans are off, or a plan cached while the table was small would go on reading all of it.
        return (
            f"CREATE OR REPLACE FUNCTION {self.name}{self.signature} LANGUAGE plpgsql"
            f" SET enable_seqscan = off AS $$ BEGIN {self.body} END $$"
        )

    def constraint_sql(self, model: Any, schema_editor: Any) -> Any:
        if statement := self.create_sql(model, schema_editor):
            schema_editor.deferred_sql.append(statement)

    def remove_sql(self, model: Any, schema_editor: Any) -> Any:
        return f"DROP FUNCTION {self.name}" if schema_editor.connection.vendor == "postgresql" else None

    def validate(self, *args: Any, **kwargs: Any) -> None:
        """Do nothing: a function constrains no values."""

    def deconstruct(self) -> Any:
        path, args, kwargs = super().deconstruct()
        return path, args, kwargs | {"signature": self.signature, "body": self.body}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Routine) and self.deconstruct() == other.deconstruct()

    def __hash__(self) -> int:
        return hash(self.name)


#: Stores an attempt's report. It raises if the claim is lost, so a COMMIT can safely be sent along with it.
REPORT = Routine(
    name="flows_report",
    signature="(float8, jsonb, bigint, text) RETURNS void",
    body=f"""
        {REPORT_SQL % ("$1", "$2", "$3", "$4")};
        IF NOT FOUND THEN RAISE 'This attempt has lost its claim.' USING ERRCODE = '{CLAIM_LOST}'; END IF;
    """,
)

#: Makes an instance and its first token for each object in `given`, and returns their ids. With `if_current`, a
#: digest, it makes none unless that is the definition's, and the definition is current and switched on.
START = Routine(
    name="flows_start",
    signature="(definition bigint, process_name text, model_label text, first_step text, given jsonb, at float8,"
    " if_current text) RETURNS SETOF bigint",
    body="""
        RETURN QUERY WITH made AS (
            INSERT INTO flows_processinstance (definition_id, process, state, activity, record_model, record_key,
                business_key, vars, memory, skipped_seconds, started_at, priority)
            SELECT definition, process_name, 'running', 'running', coalesce(own ->> 'record_model', model_label),
                coalesce(own ->> 'record_key', ''), coalesce(own ->> 'business_key', ''),
                coalesce(own -> 'vars', '{}'), coalesce(own -> 'memory', '{}'), 0, to_timestamp(at),
                coalesce((own ->> 'priority')::integer, 0)
            FROM jsonb_array_elements(given) AS own
            WHERE if_current = '' OR (
                SELECT is_current AND enabled FROM flows_processdefinition
                WHERE id = definition AND digest = if_current
            )
            RETURNING id, priority
        )
        INSERT INTO flows_token (instance_id, step, state, due, since, visit, fork, claim, attempts, spent, moves,
            message, topic, breaker, data, queue, priority)
        SELECT id, first_step, 'ready', at, at, replace(gen_random_uuid()::text, '-', ''), '', '', 0, 0, 1,
            '', '', '', '{}', process_name || chr(9), priority
        FROM made RETURNING instance_id;
    """,
)
