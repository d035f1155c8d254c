from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("flows", "0006_call_threads"),
    ]

    operations = [
        migrations.RemoveIndex(
            model_name="token",
            name="flows_token_failing",
        ),
        migrations.AlterField(
            model_name="breaker",
            name="only_instance",
            field=models.BigIntegerField(db_column="only_instance", null=True),
        ),
        migrations.RenameField(
            model_name="breaker",
            old_name="only_instance",
            new_name="prober",
        ),
        migrations.AddField(
            model_name="breaker",
            name="failed_records",
            field=models.JSONField(db_default=[], default=list),
        ),
        migrations.AddField(
            model_name="breaker",
            name="is_timed",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddIndex(
            model_name="token",
            index=models.Index(
                condition=models.Q(
                    models.Q(("attempts_used__gt", 0), models.Q(("state", "stalled"), _negated=True)),
                    ("state", "retrying"),
                    _connector="OR",
                ),
                fields=["id"],
                name="flows_token_failing",
            ),
        ),
    ]
