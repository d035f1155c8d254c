import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models

import flows.models.routines


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("auth", "0012_alter_user_first_name_max_length"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Breaker",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=100, unique=True, verbose_name="name")),
                ("failures", models.IntegerField(default=0, verbose_name="failures in a row")),
                ("only_instance", models.BigIntegerField(null=True)),
                ("opened", models.FloatField(null=True)),
                ("probe_due", models.FloatField(null=True)),
                ("probes", models.IntegerField(default=0, verbose_name="probes")),
                ("message", models.TextField(blank=True, default="", verbose_name="latest failure")),
            ],
            options={
                "verbose_name": "breaker",
                "verbose_name_plural": "breakers",
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Heartbeat",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("at", models.FloatField()),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Place",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("nonce", models.CharField(max_length=32, unique=True)),
                (
                    "state",
                    models.CharField(
                        choices=[("queued", "Queued"), ("attentive", "Attentive"), ("busy", "Busy")], max_length=10
                    ),
                ),
                ("expires", models.FloatField()),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="PublishedFile",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("process", models.CharField(max_length=100, unique=True)),
                ("digest", models.CharField(max_length=32)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Tally",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("process", models.CharField(max_length=100)),
                ("step", models.CharField(max_length=100)),
                ("outcome", models.CharField(max_length=10)),
                ("code", models.BigIntegerField(null=True)),
                ("bucket", models.SmallIntegerField()),
                ("hour", models.IntegerField()),
                ("count", models.BigIntegerField()),
                ("seconds", models.FloatField()),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Pause",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("process", models.CharField(blank=True, default="", max_length=100, verbose_name="process")),
                ("step", models.CharField(blank=True, default="", max_length=100, verbose_name="step")),
                ("breaker", models.CharField(blank=True, default="", max_length=100, verbose_name="breaker")),
                ("paused_at", models.DateTimeField(verbose_name="paused")),
                ("paused_by", models.TextField(blank=True, default="", verbose_name="paused by")),
                ("reason", models.TextField(blank=True, default="", verbose_name="reason")),
            ],
            options={
                "verbose_name": "pause",
                "verbose_name_plural": "pauses",
                "default_permissions": (),
                "constraints": [
                    models.UniqueConstraint(fields=("process", "step", "breaker"), name="flows_pause_once")
                ],
            },
        ),
        migrations.CreateModel(
            name="ProcessDefinition",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=100, verbose_name="name")),
                ("version", models.PositiveIntegerField(verbose_name="version")),
                ("description", models.TextField(blank=True, default="", verbose_name="description")),
                ("source", models.TextField(verbose_name="source")),
                ("digest", models.CharField(editable=False, max_length=32)),
                ("is_current", models.BooleanField(default=True, verbose_name="current")),
                ("enabled", models.BooleanField(default=True, verbose_name="switched on")),
                ("published_at", models.DateTimeField(verbose_name="published")),
                ("published_by", models.TextField(blank=True, default="", verbose_name="published by")),
            ],
            options={
                "verbose_name": "definition",
                "verbose_name_plural": "definitions",
                "permissions": [
                    ("publish_processdefinition", "Can publish a definition, and switch a process on or off"),
                    ("pause_processdefinition", "Can pause and resume a process, a step or a breaker"),
                ],
                "default_permissions": ("view",),
                "base_manager_name": "objects",
                "constraints": [
                    models.UniqueConstraint(fields=("name", "version"), name="flows_definition_version"),
                    models.UniqueConstraint(
                        condition=models.Q(("is_current", True)), fields=("name",), name="flows_definition_current"
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="ProcessInstance",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("process", models.CharField(max_length=100, verbose_name="process")),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("running", "running"),
                            ("stalled", "stalled"),
                            ("completed", "completed"),
                            ("cancelled", "cancelled"),
                        ],
                        default="running",
                        max_length=10,
                        verbose_name="state",
                    ),
                ),
                (
                    "activity",
                    models.CharField(
                        choices=[
                            ("running", "running"),
                            ("retrying", "retrying"),
                            ("waiting", "waiting"),
                            ("stalled", "stalled"),
                            ("completed", "completed"),
                            ("cancelled", "cancelled"),
                        ],
                        default="running",
                        max_length=10,
                        verbose_name="activity",
                    ),
                ),
                ("record_model", models.CharField(blank=True, default="", max_length=200, verbose_name="model")),
                ("record_key", models.TextField(blank=True, default="", verbose_name="record key")),
                ("business_key", models.TextField(blank=True, default="", verbose_name="business key")),
                ("vars", models.JSONField(default=dict, editable=False)),
                ("memory", models.JSONField(default=dict, editable=False)),
                ("skipped_seconds", models.FloatField(default=0, editable=False)),
                ("started_at", models.DateTimeField(verbose_name="started")),
                ("ended_at", models.DateTimeField(blank=True, null=True, verbose_name="ended")),
                (
                    "definition",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="instances",
                        to="flows.processdefinition",
                        verbose_name="definition",
                    ),
                ),
            ],
            options={
                "verbose_name": "instance",
                "verbose_name_plural": "instances",
                "permissions": [
                    ("start_processinstance", "Can start an instance"),
                    ("cancel_processinstance", "Can cancel an instance"),
                    ("rerun_processinstance", "Can run an ended instance again from its failed step"),
                    ("migrate_processinstance", "Can move an instance to a newer version"),
                    ("monitor_processinstance", "Can read health and metrics"),
                    ("work_processinstance", "Can work as an external worker"),
                ],
                "default_permissions": ("view",),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="Incident",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("process", models.CharField(max_length=100, verbose_name="process")),
                ("step", models.CharField(max_length=100, verbose_name="step")),
                ("visit", models.CharField(editable=False, max_length=32)),
                ("code", models.BigIntegerField(verbose_name="code")),
                ("message", models.TextField(verbose_name="message")),
                ("group", models.CharField(max_length=16, verbose_name="group")),
                ("traceback", models.TextField(blank=True, default="", verbose_name="traceback")),
                ("attempts", models.IntegerField(default=0, verbose_name="attempts")),
                ("opened_at", models.DateTimeField(verbose_name="opened")),
                ("resolved_at", models.DateTimeField(blank=True, null=True, verbose_name="resolved")),
                (
                    "resolution",
                    models.CharField(
                        blank=True,
                        choices=[
                            ("routed", "routed"),
                            ("retried", "retried"),
                            ("rerun", "routed, then run again"),
                            ("skipped", "skipped"),
                            ("cancelled", "cancelled"),
                        ],
                        default="",
                        max_length=10,
                        verbose_name="resolution",
                    ),
                ),
                ("resolved_by", models.TextField(blank=True, default="", verbose_name="resolved by")),
                (
                    "instance",
                    models.ForeignKey(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="incidents",
                        to="flows.processinstance",
                        verbose_name="instance",
                    ),
                ),
            ],
            options={
                "verbose_name": "incident",
                "verbose_name_plural": "incidents",
                "permissions": [
                    ("view_traceback", "Can read an incident's traceback"),
                    ("retry_incident", "Can retry a failed step"),
                    ("skip_incident", "Can skip a failed step"),
                    ("route_incident", "Can send a failed step down its error route"),
                ],
                "default_permissions": ("view",),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="HistoryEntry",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("at", models.DateTimeField(verbose_name="time")),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("started", "started by hand"),
                            ("passed", "passed"),
                            ("succeeded", "attempt succeeded"),
                            ("failed", "attempt failed"),
                            ("noted", "note"),
                            ("stalled", "stalled"),
                            ("completed", "task completed"),
                            ("timed_out", "timed out"),
                            ("expired", "expired"),
                            ("claimed", "task claimed"),
                            ("released", "task released"),
                            ("retried", "retry queued"),
                            ("skipped", "skipped"),
                            ("routed", "sent down its error route"),
                            ("rerun", "run again"),
                            ("migrated", "migrated"),
                            ("cancelled", "cancelled"),
                        ],
                        max_length=10,
                        verbose_name="what",
                    ),
                ),
                ("step", models.CharField(blank=True, default="", max_length=100, verbose_name="step")),
                ("outlet", models.CharField(blank=True, default="", max_length=10)),
                ("target", models.CharField(blank=True, default="", max_length=100)),
                ("attempt", models.IntegerField(blank=True, null=True, verbose_name="attempt")),
                ("duration", models.FloatField(blank=True, null=True, verbose_name="duration")),
                ("code", models.BigIntegerField(blank=True, null=True, verbose_name="code")),
                ("message", models.TextField(blank=True, default="", verbose_name="message")),
                ("actor", models.TextField(blank=True, default="", verbose_name="by")),
                (
                    "instance",
                    models.ForeignKey(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="history",
                        to="flows.processinstance",
                    ),
                ),
            ],
            options={
                "verbose_name": "history entry",
                "verbose_name_plural": "history",
                "ordering": ["id"],
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="Started",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("record_model", models.CharField(max_length=200)),
                ("record_key", models.TextField()),
                ("process", models.CharField(max_length=100)),
            ],
            options={
                "default_permissions": (),
                "constraints": [
                    models.UniqueConstraint(fields=("record_key", "record_model", "process"), name="flows_started_once")
                ],
            },
        ),
        migrations.CreateModel(
            name="StartRequest",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("key", models.CharField(max_length=32, unique=True)),
                ("request", models.CharField(max_length=32)),
                (
                    "instance",
                    models.ForeignKey(
                        db_constraint=False,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="flows.processinstance",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Token",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("step", models.CharField(max_length=100, verbose_name="step")),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("ready", "ready"),
                            ("running", "running"),
                            ("reported", "call ended"),
                            ("retrying", "retrying"),
                            ("waiting", "waiting"),
                            ("offered", "waiting for an external worker"),
                            ("held", "held by a breaker"),
                            ("paused", "paused"),
                            ("stalled", "stalled"),
                            ("event", "event received"),
                        ],
                        default="ready",
                        max_length=10,
                        verbose_name="state",
                    ),
                ),
                ("due", models.FloatField(null=True)),
                ("since", models.FloatField()),
                ("visit", models.CharField(default="", max_length=32)),
                ("fork", models.CharField(blank=True, default="", max_length=32)),
                ("claim", models.CharField(blank=True, default="", max_length=32)),
                ("report", models.JSONField(null=True)),
                ("attempts", models.IntegerField(default=0)),
                ("spent", models.IntegerField(default=0)),
                ("moves", models.IntegerField(default=1)),
                ("code", models.BigIntegerField(null=True)),
                ("message", models.TextField(blank=True, default="")),
                ("topic", models.CharField(blank=True, default="", max_length=100)),
                ("breaker", models.CharField(blank=True, default="", max_length=100)),
                ("held_since", models.FloatField(null=True)),
                ("blocked_since", models.FloatField(null=True)),
                ("data", models.JSONField(default=dict)),
                (
                    "instance",
                    models.ForeignKey(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="tokens",
                        to="flows.processinstance",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="UserTask",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("process", models.CharField(max_length=100, verbose_name="process")),
                ("step", models.CharField(max_length=100, verbose_name="step")),
                ("visit", models.CharField(editable=False, max_length=32, unique=True)),
                (
                    "state",
                    models.CharField(
                        choices=[("open", "open"), ("completed", "completed"), ("withdrawn", "withdrawn")],
                        default="open",
                        max_length=10,
                        verbose_name="state",
                    ),
                ),
                ("action", models.CharField(blank=True, default="", max_length=100, verbose_name="action")),
                ("created_at", models.DateTimeField(verbose_name="created")),
                ("closed_at", models.DateTimeField(blank=True, null=True, verbose_name="closed")),
                (
                    "assignee",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                        verbose_name="assignee",
                    ),
                ),
                (
                    "claimed_by",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                        verbose_name="claimed by",
                    ),
                ),
                (
                    "completed_by",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                        verbose_name="completed by",
                    ),
                ),
                (
                    "group",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="auth.group",
                        verbose_name="group",
                    ),
                ),
                (
                    "instance",
                    models.ForeignKey(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="tasks",
                        to="flows.processinstance",
                        verbose_name="instance",
                    ),
                ),
            ],
            options={
                "verbose_name": "task",
                "verbose_name_plural": "tasks",
                "default_permissions": ("view",),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="Listener",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("model", models.CharField(max_length=200)),
                ("event", models.CharField(max_length=20)),
                ("process", models.CharField(max_length=100)),
                ("record_model", models.CharField(max_length=200)),
                ("via", models.CharField(blank=True, default="", max_length=200)),
                (
                    "starts",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="flows.processdefinition",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
                "indexes": [models.Index(fields=["model"], name="flows_listener_model")],
            },
        ),
        migrations.AddIndex(
            model_name="processinstance",
            index=models.Index(fields=["record_key", "record_model"], name="flows_instance_record"),
        ),
        migrations.AddIndex(
            model_name="processinstance",
            index=models.Index(fields=["activity", "process", "definition"], name="flows_instance_activity"),
        ),
        migrations.AddIndex(
            model_name="processinstance",
            index=models.Index(
                condition=models.Q(("business_key", models.F("record_key")), _negated=True),
                fields=["business_key"],
                name="flows_instance_business_key",
            ),
        ),
        migrations.AddIndex(
            model_name="incident",
            index=models.Index(
                condition=models.Q(("resolved_at", None)),
                fields=["group", "id", "opened_at", "process"],
                name="flows_incident_open",
            ),
        ),
        migrations.AddIndex(
            model_name="incident",
            index=models.Index(
                condition=models.Q(("resolution", "routed")),
                fields=["resolved_at", "group", "id", "opened_at", "process"],
                name="flows_incident_routed",
            ),
        ),
        migrations.AddIndex(
            model_name="token",
            index=models.Index(condition=models.Q(("due__isnull", False)), fields=["due"], name="flows_token_due"),
        ),
        migrations.AddIndex(
            model_name="token",
            index=models.Index(
                condition=models.Q(("blocked_since__isnull", False)),
                fields=["blocked_since"],
                name="flows_token_blocked",
            ),
        ),
        migrations.AddIndex(
            model_name="token",
            index=models.Index(
                condition=models.Q(("topic", ""), _negated=True),
                fields=["topic", "state", "since"],
                name="flows_token_topic",
            ),
        ),
        migrations.AddIndex(
            model_name="token",
            index=models.Index(condition=models.Q(("state", "offered")), fields=["since"], name="flows_token_offered"),
        ),
        migrations.AddIndex(
            model_name="token",
            index=models.Index(condition=models.Q(("state", "paused")), fields=["id"], name="flows_token_paused"),
        ),
        migrations.AddIndex(
            model_name="token",
            index=models.Index(
                condition=models.Q(("spent__gt", 0), models.Q(("state", "stalled"), _negated=True)),
                fields=["id"],
                name="flows_token_failing",
            ),
        ),
        migrations.AddIndex(
            model_name="token",
            index=models.Index(
                condition=models.Q(("state", "held")), fields=["breaker", "since"], name="flows_token_held"
            ),
        ),
        migrations.AddConstraint(
            model_name="token",
            constraint=flows.models.routines.Routine(
                body="UPDATE flows_token SET state = 'reported', claim = '', due = $1, report = $2 WHERE id = $3 AND claim = $4; IF NOT FOUND THEN RAISE 'This attempt has lost its claim.' USING ERRCODE = 'FL001'; END IF;",
                name="flows_report",
                signature="(float8, jsonb, bigint, text) RETURNS void",
            ),
        ),
        migrations.AddConstraint(
            model_name="token",
            constraint=flows.models.routines.Routine(
                body="RETURN QUERY WITH made AS ( INSERT INTO flows_processinstance (definition_id, process, state, activity, record_model, record_key, business_key, vars, memory, skipped_seconds, started_at) SELECT definition, process_name, 'running', 'running', coalesce(own ->> 'record_model', model_label), coalesce(own ->> 'record_key', ''), coalesce(own ->> 'business_key', ''), coalesce(own -> 'vars', '{}'), coalesce(own -> 'memory', '{}'), 0, to_timestamp(at) FROM jsonb_array_elements(given) AS own WHERE if_current = '' OR ( SELECT is_current AND enabled FROM flows_processdefinition WHERE id = definition AND digest = if_current ) RETURNING id ) INSERT INTO flows_token (instance_id, step, state, due, since, visit, fork, claim, attempts, spent, moves, message, topic, breaker, data) SELECT id, first_step, 'ready', at, at, replace(gen_random_uuid()::text, '-', ''), '', '', 0, 0, 1, '', '', '', '{}' FROM made RETURNING instance_id;",
                name="flows_start",
                signature="(definition bigint, process_name text, model_label text, first_step text, given jsonb, at float8, if_current text) RETURNS SETOF bigint",
            ),
        ),
        migrations.AddIndex(
            model_name="usertask",
            index=models.Index(condition=models.Q(("state", "open")), fields=["id"], name="flows_task_open"),
        ),
    ]
