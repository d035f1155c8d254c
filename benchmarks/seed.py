"""Fills a PostgreSQL database with a large installation's worth of rows, for timing the admin's pages."""

from django.db import connection, transaction

from flows.language.graph import Call
from flows.models import ProcessDefinition

CAUSES = 40

_INSTANCES = """
INSERT INTO flows_processinstance (definition_id, process, state, activity, record_model, record_key, business_key,
                                   vars, memory, skipped_seconds, started_at, ended_at)
SELECT %(definition)s, %(process)s, CASE WHEN activity IN ('retrying', 'waiting') THEN 'running' ELSE activity END,
       activity, %(model)s, n::text, n::text, '{}', '{}', 0, started,
       CASE WHEN activity = 'completed' THEN started + interval '1 s' END
FROM generate_series(1, %(instances)s) AS n,
     LATERAL (SELECT (%(instances)s - n)::float8 / %(incidents)s AS age) AS ages,
     LATERAL (SELECT now() - age * interval '1 day' AS started,
                     CASE WHEN age >= 2 THEN 'completed'
                          WHEN n %% 2 = 0 THEN 'stalled'
                          WHEN n %% 20 = 1 THEN 'retrying'
                          WHEN n %% 20 < 12 THEN 'waiting'
                          ELSE 'completed' END AS activity) AS derived
"""
_FAILURE = "'ConnectionError: mail server ' || chr(65 + mod(id / 2, %(causes)s)::int) || ' refused invoice ' || id"
_TOKENS = f"""
INSERT INTO flows_token (instance_id, step, state, due, since, visit, fork, claim, attempts, spent, moves, code,
                         message, topic, breaker, data)
SELECT id, %(step)s, activity, CASE WHEN activity <> 'stalled' THEN extract(epoch FROM now()) + 86400 END,
       extract(epoch FROM started_at), md5(id::text), '', '', failed, failed, 0, CASE WHEN failed > 0 THEN 0 END,
       CASE WHEN failed > 0 THEN {_FAILURE} ELSE '' END, '', '', '{{}}'
FROM flows_processinstance,
     LATERAL (SELECT CASE activity WHEN 'stalled' THEN 3 WHEN 'retrying' THEN 1 ELSE 0 END AS failed) AS attempts
WHERE definition_id = %(definition)s AND activity <> 'completed'
"""
_INCIDENTS = f"""
INSERT INTO flows_incident (instance_id, process, step, visit, code, message, "group", traceback, attempts, opened_at,
                            resolved_at, resolution, resolved_by)
SELECT id, process, %(step)s, md5(id::text), 0, {_FAILURE}, left(md5(mod(id / 2, %(causes)s)::text), 16),
       repeat('  File "smtplib.py", line 255, in __init__' || chr(10), 12), 3, started_at, ended_at,
       CASE WHEN ended_at IS NULL THEN '' ELSE 'routed' END, ''
FROM flows_processinstance
WHERE definition_id = %(definition)s AND (activity = 'stalled' OR (activity = 'completed' AND mod(id, 20) = 19))
"""
_HISTORY = """
INSERT INTO flows_historyentry (instance_id, at, kind, step, outlet, target, attempt, duration, code, message, actor)
SELECT instance_id, opened_at, 'failed', step, '', '', attempt, 0.2, code, message, ''
FROM flows_incident, generate_series(1, attempts) AS attempt
WHERE process = %(process)s
"""


def seed(definition: ProcessDefinition, *, instances: int = 1_000_000, incidents: int = 100_000) -> None:
    """Add instances of a definition that has none, `incidents` of them stalled at its first call.

    The newest also hold a tenth as many that are retrying and half as many that are waiting, and one completed
    instance in twenty took an error route. Their record keys run from 1 up; the records are the caller's to make.
    """
    graph = definition.graph
    values = {
        "definition": definition.pk,
        "process": definition.name,
        "model": graph.record.label if graph.record else "",
        "step": next(step.name for step in graph.steps.values() if isinstance(step, Call)),
        "instances": instances,
        "incidents": incidents,
        "causes": CAUSES,
    }
    with connection.cursor() as cursor:
        with transaction.atomic():
            for statement in (_INSTANCES, _TOKENS, _INCIDENTS, _HISTORY):
                cursor.execute(statement, values)
        # As autovacuum would have: it lets counts be read from an index alone.
        cursor.execute("VACUUM ANALYZE flows_processinstance, flows_token, flows_incident, flows_historyentry")
