from django.db import migrations, models

import flows.db.routines


class Migration(migrations.Migration):
    dependencies = [
        ("flows", "0005_cursors"),
    ]

    operations = [
        migrations.DeleteModel(
            name="Place",
        ),
        migrations.RemoveConstraint(
            model_name="token",
            name="flows_start",
        ),
        migrations.RemoveIndex(
            model_name="token",
            name="flows_token_due",
        ),
        migrations.AddField(
            model_name="token",
            name="queue",
            field=models.TextField(blank=True, db_default="", default=""),
        ),
        migrations.AddIndex(
            model_name="token",
            index=models.Index(
                condition=models.Q(("due__isnull", False), ("queue", "")), fields=["due"], name="flows_token_due"
            ),
        ),
        migrations.AddIndex(
            model_name="token",
            index=models.Index(
                condition=models.Q(("queue", ""), _negated=True), fields=["queue", "due"], name="flows_token_queue"
            ),
        ),
        migrations.AddConstraint(
            model_name="token",
            constraint=flows.db.routines.Routine(
                body="RETURN QUERY WITH made AS ( INSERT INTO flows_processinstance (definition_id, process, state, activity, record_model, record_key, business_key, vars, memory, skipped_seconds, started_at) SELECT definition, process_name, 'running', 'running', coalesce(own ->> 'record_model', model_label), coalesce(own ->> 'record_key', ''), coalesce(own ->> 'business_key', ''), coalesce(own -> 'vars', '{}'), coalesce(own -> 'memory', '{}'), 0, to_timestamp(at) FROM jsonb_array_elements(given) AS own WHERE if_current = '' OR ( SELECT is_current AND enabled FROM flows_processdefinition WHERE id = definition AND digest = if_current ) RETURNING id ) INSERT INTO flows_token (instance_id, step, state, due, since, visit, fork, claim, attempts, spent, moves, message, topic, breaker, data, queue) SELECT id, first_step, 'ready', at, at, replace(gen_random_uuid()::text, '-', ''), '', '', 0, 0, 1, '', '', '', '{}', process_name || chr(9) FROM made RETURNING instance_id;",
                name="flows_start",
                signature="(definition bigint, process_name text, model_label text, first_step text, given jsonb, at float8, if_current text) RETURNS SETOF bigint",
            ),
        ),
    ]
