import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("flows", "0011_limit_order"),
    ]

    operations = [
        migrations.CreateModel(
            name="Ticket",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("line", models.CharField(max_length=32)),
                ("served", models.FloatField(null=True)),
                ("pace", models.FloatField(null=True)),
            ],
            options={
                "default_permissions": (),
            },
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
                    ("behind", "waiting its turn"),
                    ("stalled", "stalled"),
                ],
                default="ready",
                max_length=10,
                verbose_name="state",
            ),
        ),
        migrations.AddIndex(
            model_name="token",
            index=models.Index(condition=models.Q(("state", "behind")), fields=["id"], name="flows_token_behind"),
        ),
        migrations.AddField(
            model_name="ticket",
            name="instance",
            field=models.OneToOneField(
                db_constraint=False,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="+",
                to="flows.processinstance",
            ),
        ),
        migrations.AddIndex(
            model_name="ticket",
            index=models.Index(fields=["line", "instance"], name="flows_ticket_line"),
        ),
        migrations.AddConstraint(
            model_name="ticket",
            constraint=models.UniqueConstraint(
                condition=models.Q(("served__isnull", False)), fields=("line",), name="flows_ticket_served"
            ),
        ),
    ]
