"""Admission the hot paths to their numbers of queries, and the claim to its index."""

import re
from contextlib import contextmanager

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

import flows
from errorcodes import EngineError
from flows.db import clock
from flows.models import Message, Token
from tests.shop.models import Invoice, Tenant
from tests.support import one_batch, postgres_only, publish

pytestmark = pytest.mark.django_db

FLOW = ("issue: setField: status, value: issued", "noop:", "send: setField: status, value: sent")


@contextmanager
def statements():
    """The statements of the block, but for those that only shape its transaction."""
    clock.read()
    made = []
    with CaptureQueriesContext(connection) as captured:
        yield made
    made += [query["sql"] for query in captured if "SAVEPOINT" not in query["sql"]]


def start(amount):
    first = Invoice.objects.bulk_create(Invoice() for _ in range(amount))[0]
    flows.start_many("Flow", Invoice.objects.filter(pk__gte=first.pk))


def test_a_save_that_nothing_listens_for_adds_a_lock_and_a_look():
    tenant = Tenant.objects.create()
    with statements() as made:
        tenant.save()
    assert len(made) == 3


@postgres_only
def test_a_start_is_one_statement_and_still_sees_a_new_version(invoice):
    publish(*FLOW)
    flows.start("Flow", invoice)
    with statements() as made:
        flows.start("Flow", invoice)
    assert len(made) == 1
    publish(*FLOW[:2], head="record: Invoice\nvars: [{name: added}]")
    assert flows.start("Flow", invoice).definition.version == 2
    flows.switch("Flow", on=False)
    with pytest.raises(EngineError, match="switched off"):
        flows.start("Flow", invoice)


@postgres_only
@pytest.mark.parametrize("amount", [1, 100])
def test_a_batch_of_any_size_is_six_statements_after_its_look(amount):
    publish(*FLOW)
    start(1)
    one_batch(1)
    start(amount)
    with statements() as made:
        assert len(one_batch(amount).claims) == amount
    assert len(made) == 1 + 6


def test_an_idle_batch_is_one_statement_beside_messages_that_rest():
    flows.send("settled", "nobody")
    one_batch(1)
    with statements() as made:
        assert one_batch(1).moved == 0
    assert len(made) == 1


@postgres_only
def test_messages_cost_the_same_statements_in_any_number_and_read_no_table_whole():
    publish("settled wait: message: settled")
    start(3000)
    while one_batch(1000).moved:
        pass
    keys, counts = iter(Invoice.objects.values_list("pk", flat=True)), []
    Message.objects.bulk_create(Message(name="other", address=str(n), sent=0) for n in range(3000))
    with connection.cursor() as cursor:
        cursor.execute("ANALYZE flows_token, flows_processinstance, flows_message")
        for amount in (1, 10):
            with statements() as sending:
                for _ in range(amount):
                    flows.send("settled", next(keys))
            with statements() as made:
                assert (one_batch(20).moved, one_batch(20).moved) == (amount, amount)
            counts.append((len(sending) / amount, len(made)))
            for sql in made:
                cursor.execute(f"EXPLAIN {sql}")
                assert not re.search("Seq Scan on flows_(token|message|processinstance)", str(cursor.fetchall())), sql
    assert counts[0] == counts[1] and counts[0][0] == 2


@postgres_only
@pytest.mark.parametrize("statistics", ["fresh", "from before the backlog"])
def test_a_round_reads_no_table_whole_and_sorts_no_backlog(statistics):
    publish(*FLOW)
    start(5000)
    Token.objects.update(due=clock.now() + 86400, queue="")
    with connection.cursor() as cursor:
        cursor.execute("ANALYZE flows_token, flows_processinstance")
        start(5000)
        if statistics == "fresh":
            cursor.execute("ANALYZE flows_token, flows_processinstance")
        with statements() as made:
            Token.objects.filter(pk=one_batch(1).claims[0].token.pk).update(due=0)
            one_batch(8)
        plans = {}
        for sql in made:
            if "flows_token" in sql:
                cursor.execute(f"EXPLAIN {sql}")
                plans[sql] = "\n".join(line for (line,) in cursor.fetchall())
    claims = [plan for sql, plan in plans.items() if "token.due LIMIT" in sql]
    assert len(claims) == 3
    assert all(re.search("Index Scan using flows_token_(due|queue)", plan) and "Sort" not in plan for plan in claims)
    assert not [
        plan for plan in plans.values() if "Seq Scan on flows_token" in plan or "Seq Scan on flows_processi" in plan
    ]
