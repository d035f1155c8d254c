from django.db import migrations, models

import flows.db.routines


class Migration(migrations.Migration):
    dependencies = [
        ("flows", "0009_renames"),
    ]

    operations = [
        migrations.RemoveConstraint(
            model_name="token",
            name="flows_start",
        ),
        migrations.RemoveIndex(
            model_name="token",
            name="flows_token_queue",
        ),
        migrations.AddField(
            model_name="processinstance",
            name="priority",
            field=models.IntegerField(db_default=0, default=0, verbose_name="priority"),
        ),
        migrations.AddField(
            model_name="token",
            name="priority",
            field=models.IntegerField(db_default=0, default=0),
        ),
        migrations.AddIndex(
            model_name="token",
            index=models.Index(
                condition=models.Q(("queue", ""), _negated=True),
                fields=["queue", "-priority", "due"],
                name="flows_token_queue",
            ),
        ),
        migrations.AddIndex(
            model_name="token",
            index=models.Index(
                condition=models.Q(("state", "offered")), fields=["-priority", "since"], name="flows_token_urgent"
            ),
        ),
        migrations.AddIndex(
            model_name="token",
            index=models.Index(
                condition=models.Q(("state", "offered")),
                fields=["topic", "-priority", "since"],
                name="flows_token_topic_urgent",
            ),
        ),
        migrations.AddConstraint(
            model_name="token",
            constraint=flows.db.routines.Routine(
                body="RETURN QUERY WITH made AS ( INSERT INTO flows_processinstance (definition_id, process, state, activity, record_model, record_key, business_key, vars, memory, skipped_seconds, started_at, priority) SELECT definition, process_name, 'running', 'running', coalesce(own ->> 'record_model', model_label), coalesce(own ->> 'record_key', ''), coalesce(own ->> 'business_key', ''), coalesce(own -> 'vars', '{}'), coalesce(own -> 'memory', '{}'), 0, to_timestamp(at), coalesce((own ->> 'priority')::integer, 0) FROM jsonb_array_elements(given) AS own WHERE if_current = '' OR ( SELECT is_current AND enabled FROM flows_processdefinition WHERE id = definition AND digest = if_current ) RETURNING id, priority ) INSERT INTO flows_token (instance_id, step, state, due, since, visit, fork, claim, attempts, spent, moves, message, topic, breaker, data, queue, priority) SELECT id, first_step, 'ready', at, at, replace(gen_random_uuid()::text, '-', ''), '', '', 0, 0, 1, '', '', '', '{}', process_name || chr(9), priority FROM made RETURNING instance_id;",
                name="flows_start",
                signature="(definition bigint, process_name text, model_label text, first_step text, given jsonb, at float8, if_current text) RETURNS SETOF bigint",
            ),
        ),
    ]
