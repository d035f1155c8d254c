from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("flows", "0007_breakers"),
    ]

    operations = [
        migrations.CreateModel(
            name="Recount",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("allowance", models.TextField()),
                ("due", models.FloatField()),
                ("rule", models.TextField(blank=True, default="")),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Usage",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("allowance", models.TextField()),
                (
                    "kind",
                    models.CharField(choices=[("call", "Call"), ("orphan", "Orphan"), ("hold", "Hold")], max_length=6),
                ),
                ("claim", models.CharField(blank=True, default="", max_length=32)),
                ("until", models.FloatField()),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.AddField(
            model_name="token",
            name="allowance",
            field=models.TextField(blank=True, db_default="", default=""),
        ),
        migrations.AddField(
            model_name="token",
            name="limited_since",
            field=models.FloatField(null=True),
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
                    ("limited", "waiting for a limit"),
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
                condition=models.Q(
                    models.Q(("allowance", ""), _negated=True), models.Q(("state", "limited"), _negated=True)
                ),
                fields=["allowance", "state"],
                name="flows_token_slot",
            ),
        ),
        migrations.AddIndex(
            model_name="token",
            index=models.Index(
                condition=models.Q(("state", "limited")),
                fields=["allowance", "limited_since", "id"],
                name="flows_token_limited",
            ),
        ),
        migrations.AddIndex(
            model_name="recount",
            index=models.Index(fields=["due"], name="flows_recount_due"),
        ),
        migrations.AddIndex(
            model_name="recount",
            index=models.Index(fields=["allowance"], name="flows_recount_allowance"),
        ),
        migrations.AddIndex(
            model_name="usage",
            index=models.Index(fields=["allowance", "until"], name="flows_usage_allowance"),
        ),
        migrations.AddIndex(
            model_name="usage",
            index=models.Index(fields=["claim"], name="flows_usage_claim"),
        ),
        migrations.AddIndex(
            model_name="usage",
            index=models.Index(condition=models.Q(("kind", "hold")), fields=["until"], name="flows_usage_hold"),
        ),
    ]
