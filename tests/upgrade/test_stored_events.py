"""The events that 0.1.0 stored on tokens and instances are moved into the messages table."""

import json
from contextlib import contextmanager
from datetime import timedelta
from importlib import import_module
from types import SimpleNamespace

import pytest
from django.apps import apps
from django.db import connection

import flows
from flows.db import clock
from flows.models import Message, ProcessInstance, Token
from flows.testing import advance, assert_path
from tests.shop.models import Invoice
from tests.support import fresh, postgres_only, publish

pytestmark = pytest.mark.django_db

PAID = "paid wait: onCreate: Payment, via: invoice, expire: {after: PT1H, then: late}"


@contextmanager
def migrating():
    """Run the data migration after the block, which stores what the release did."""
    migration = import_module("flows.migrations.0004_events_as_messages")
    editor = SimpleNamespace(connection=connection, execute=connection.cursor().execute)
    migration.stop_redirecting(apps, editor)
    yield
    migration.move_events(apps, editor)


def start(*steps):
    publish(*steps)
    instance = flows.start("Flow", Invoice.objects.create())
    advance()
    return instance


def insert_event_token(instance, step):
    """As a save did in 0.1.0."""
    with connection.cursor() as cursor:
        cursor.execute(
            "INSERT INTO flows_token (instance_id, step, state, due, since, visit, fork, claim, attempts, spent, moves,"
            " message, topic, breaker, data) VALUES (%s, %s, 'event', %s, %s, '', '', '', 0, 0, 1, '', '', '', %s)",
            [instance.pk, step, clock.now(), clock.now(), json.dumps({"own": False})],
        )


def test_unread_heard_and_kept_events_all_end_their_waits():
    unread, heard = (start(PAID, "inTime end", "late end") for _ in range(2))
    kept, dated = start("rest wait: after: PT1H", PAID, "inTime end", "late end"), start("w wait: until: sentAt")
    with migrating():
        insert_event_token(unread, "paid")
        heard.tokens.update(due=clock.now(), data={"heard": {"own": False, "at": clock.now()}})
        ProcessInstance.objects.filter(pk=kept.pk).update(memory={"kept": ["paid"], "action": "go"})
        Invoice.objects.filter(pk=dated.record_key).update(sent_at=clock.moment())
        insert_event_token(dated, "")
    assert (Token.objects.count(), heard.tokens.get().data, fresh(kept).memory) == (4, {}, {"action": "go"})
    advance(timedelta(hours=3))
    assert_path(unread, "paid", "inTime")
    assert_path(heard, "paid", "inTime")
    assert_path(kept, "rest", "paid", "inTime")
    assert_path(dated, "w")
    assert not Message.objects.exists()


@postgres_only
def test_an_event_from_a_web_process_that_still_runs_the_release_is_heard():
    instance = start(PAID, "inTime end", "late end")
    insert_event_token(instance, "paid")
    assert Token.objects.count() == 1
    advance()
    assert_path(instance, "paid", "inTime")
