from collections.abc import Iterator
from typing import Any

from django.db import migrations

_CHUNK = 1000

# A web process of 0.1.0 that is still running goes on inserting its events as tokens.
_REDIRECT = """
    CREATE OR REPLACE FUNCTION flows_redirect_event() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        INSERT INTO flows_message (kind, instance_id, step, payload, sent, due, name, key, sent_by, process, request)
        VALUES (CASE NEW.step WHEN '' THEN 'change' ELSE 'event' END, NEW.instance_id, NEW.step, NEW.data,
            NEW.since, NEW.since, '', '', '', '', '');
        RETURN NULL;
    END $$;
    CREATE TRIGGER flows_redirect_event BEFORE INSERT ON flows_token
    FOR EACH ROW WHEN (NEW.state = 'event') EXECUTE FUNCTION flows_redirect_event()
"""


def move_events(apps: Any, schema_editor: Any) -> None:
    """Move the events that 0.1.0 stored in three places: kept on instances, heard on tokens, and unread as tokens."""
    instances, tokens, messages = (
        apps.get_model("flows", name).objects.using(schema_editor.connection.alias)
        for name in ("ProcessInstance", "Token", "Message")
    )

    def event(instance_id: int, step: str, own: bool, sent: float, due: float | None = None) -> Any:
        kind = "event" if step else "change"
        return messages.model(kind=kind, instance_id=instance_id, step=step, payload={"own": own}, sent=sent, due=due)

    for chunk in _chunks(instances.filter(memory__has_key="kept").only("memory")):
        # Their times were not stored. All that matters is that they came before their waits began.
        messages.bulk_create(event(row.pk, step, False, 0) for row in chunk for step in row.memory.pop("kept"))
        instances.bulk_update(chunk, ["memory"])
    for chunk in _chunks(tokens.filter(data__has_key="heard")):
        heard = [(row, row.data.pop("heard")) for row in chunk]
        messages.bulk_create(event(row.instance_id, row.step, was["own"], was["at"]) for row, was in heard)
        tokens.bulk_update(chunk, ["data"])
    if schema_editor.connection.vendor == "postgresql":
        schema_editor.execute(_REDIRECT)
    for chunk in _chunks(tokens.filter(state="event")):
        messages.bulk_create(event(row.instance_id, row.step, row.data["own"], row.since, row.since) for row in chunk)
        tokens.filter(pk__in=[row.pk for row in chunk]).delete()


def stop_redirecting(apps: Any, schema_editor: Any) -> None:
    if schema_editor.connection.vendor == "postgresql":
        schema_editor.execute("DROP FUNCTION flows_redirect_event CASCADE")


def _chunks(rows: Any) -> Iterator[list[Any]]:
    after = 0
    while chunk := list(rows.filter(pk__gt=after).order_by("pk").select_for_update()[:_CHUNK]):
        after = chunk[-1].pk
        yield chunk


class Migration(migrations.Migration):
    dependencies = [("flows", "0003_messages")]

    operations = [migrations.RunPython(move_events, stop_redirecting)]
