from django.db import migrations, models
from django.db.migrations.operations.base import Operation


def _rename_keeping_column(old: str, new: str, default: int) -> list[Operation]:
    return [
        migrations.RenameField("token", old, new),
        migrations.AlterField("token", new, models.IntegerField(db_column=old, default=default)),
    ]


class Migration(migrations.Migration):
    """Renames in Python only. The tables and columns stay as they are."""

    dependencies = [("flows", "0001_initial")]

    operations = [
        migrations.AlterModelTable("tally", "flows_tally"),
        migrations.RenameModel("Tally", "AttemptStatistic"),
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.RemoveIndex("token", "flows_token_failing"),
                *_rename_keeping_column("spent", "attempts_used", 0),
                *_rename_keeping_column("moves", "steps_since_wait", 1),
                migrations.AddIndex(
                    "token",
                    models.Index(
                        condition=models.Q(attempts_used__gt=0) & ~models.Q(state="stalled"),
                        fields=["id"],
                        name="flows_token_failing",
                    ),
                ),
            ]
        ),
    ]
