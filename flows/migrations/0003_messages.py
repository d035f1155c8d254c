import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("flows", "0002_ordinary_names"),
    ]

    operations = [
        migrations.CreateModel(
            name="Message",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("sent", "Sent"),
                            ("event", "Event"),
                            ("change", "Change"),
                            ("related", "Related"),
                            ("start", "Start"),
                            ("repeat", "Repeat"),
                        ],
                        default="sent",
                        max_length=10,
                    ),
                ),
                ("name", models.CharField(blank=True, default="", max_length=200, verbose_name="name")),
                ("key", models.TextField(blank=True, default="", verbose_name="key")),
                ("payload", models.JSONField(editable=False, null=True)),
                ("sent", models.FloatField()),
                ("sent_by", models.TextField(blank=True, default="", verbose_name="sent by")),
                ("due", models.FloatField(null=True)),
                ("address", models.CharField(max_length=32, null=True)),
                ("taken", models.FloatField(null=True)),
                ("process", models.CharField(blank=True, default="", max_length=100)),
                ("step", models.CharField(blank=True, default="", max_length=100)),
                ("idempotency_key", models.CharField(max_length=32, null=True)),
                ("request", models.CharField(blank=True, default="", max_length=32)),
            ],
            options={
                "verbose_name": "message",
                "verbose_name_plural": "messages",
                "permissions": [("send_message", "Can send a message")],
                "default_permissions": ("view",),
                "base_manager_name": "objects",
            },
        ),
        migrations.AddField(
            model_name="token",
            name="awaits",
            field=models.CharField(max_length=32, null=True),
        ),
        migrations.AlterField(
            model_name="token",
            name="state",
            field=models.CharField(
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
                ],
                default="ready",
                max_length=10,
                verbose_name="state",
            ),
        ),
        migrations.AddIndex(
            model_name="token",
            index=models.Index(
                condition=models.Q(("awaits__isnull", False)),
                fields=["awaits", "since", "id"],
                name="flows_token_awaits",
            ),
        ),
        migrations.AddField(
            model_name="message",
            name="instance",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="flows.processinstance",
            ),
        ),
        migrations.AddIndex(
            model_name="message",
            index=models.Index(condition=models.Q(("due__isnull", False)), fields=["due"], name="flows_message_due"),
        ),
        migrations.AddIndex(
            model_name="message",
            index=models.Index(
                condition=models.Q(("address__isnull", False)), fields=["address", "id"], name="flows_message_address"
            ),
        ),
        migrations.AddIndex(
            model_name="message",
            index=models.Index(condition=models.Q(("kind", "event")), fields=["instance"], name="flows_message_event"),
        ),
        migrations.AddIndex(
            model_name="message",
            index=models.Index(condition=models.Q(("kind", "sent")), fields=["sent"], name="flows_message_sent"),
        ),
        migrations.AddIndex(
            model_name="message",
            index=models.Index(
                condition=models.Q(("kind", "sent"), ("taken", None)), fields=["name"], name="flows_message_untaken"
            ),
        ),
        migrations.AddConstraint(
            model_name="message",
            constraint=models.UniqueConstraint(
                condition=models.Q(("idempotency_key__isnull", False)),
                fields=("idempotency_key",),
                name="flows_message_once",
            ),
        ),
    ]
