"""A rolling deploy under load: two releases' clusters and sites on one PostgreSQL."""

import os
from contextlib import ExitStack

import pytest

from tests.deploys.releases import BOTH, POINT_AT_BILLING, move_order, state_only
from tests.support import postgres_only, wait_until

#: What the old workers must have met, for the test to mean anything.
LEFT_FOR = ("no column sales_entry.memo", "no column sales_parcel.label", "`survey`", "as billing.order now")


def second_release(old):
    """It moves a model, renames a wait's `via`, drops two columns, and adds a delegate."""
    new = old.next()
    creation = move_order(new, table="sales_order")
    new.replace(
        "sales/models.py",
        "order = models.ForeignKey(Order, models.CASCADE",
        "purchase = models.ForeignKey(Order, models.CASCADE, db_column='order_id'",
    )
    new.replace("sales/models.py", '    memo = models.TextField(default="")\n', "")
    new.replace("sales/models.py", 'label = models.TextField(default="")', "pass")
    new.add("sales/flows.py", "flows.delegate(name='survey')(lambda step: book(step))\n")
    new.replace("sales/processes/*", "via: order", "via: purchase")
    survey = "      - { name: ask, kind: serviceTask, args: { delegate: survey } }\n"
    new.replace("sales/processes/*", "      - { name: queue,", survey + "      - { name: queue,")
    new.migration("billing.0001_initial", ["sales.0001_initial"], state_only(creation))
    new.migration(
        "sales.0002_second",
        BOTH,
        state_only(POINT_AT_BILLING, "DeleteModel('Order')", "RenameField('payment', 'order', 'purchase')"),
        "RemoveField('entry', 'memo')",
        "RemoveField('parcel', 'label')",
    )
    return new


@pytest.fixture
def count(database):
    import psycopg

    with psycopg.connect(os.environ["DATABASE_URL"], dbname=database["NAME"], autocommit=True) as connection:
        yield lambda rows: connection.execute(f"SELECT count(*) FROM {rows}").fetchone()[0]


@postgres_only
def test_nothing_is_lost_repeated_or_stalled_in_a_rolling_deploy(old, count):
    def more(rows, amount):
        target = count(rows) + amount
        wait_until(lambda: count(rows) >= target)

    def stop(process):
        process.terminate()
        assert process.wait(30) == 0

    new, cluster = second_release(old), ("-m", "django", "qcluster")
    assert old.run("show(manage('migrate'))") == [None]
    with ExitStack() as running:
        old_cluster = running.enter_context(old.running(*cluster))
        old_site = running.enter_context(old.running("traffic.py"))
        more("sales_entry WHERE step = 'send'", 20)

        assert new.run("show(manage('migrate'))") == [None]
        for reason in LEFT_FOR:
            wait_until(lambda reason=reason: count(f"flows_historyentry WHERE strpos(message, '{reason}') > 0"))
        running.enter_context(new.running(*cluster))
        more("sales_entry WHERE step = 'ask'", 20)
        new_site = running.enter_context(new.running("traffic.py"))
        more("sales_parcel", 30)
        stop(old_site)
        old_cluster.terminate()
        more("sales_parcel", 20)
        stop(new_site)
        wait_until(lambda: not count("flows_token") + count("flows_message"))

    assert count("flows_incident") + count("flows_historyentry WHERE kind IN ('failed', 'cancelled')") == 0
    calls = {"charge": "sales_order", "ship": "sales_order", "answer": "sales_ticket", "send": "sales_parcel"}
    for step, table in calls.items():
        made = f"(SELECT count(*) FROM sales_entry WHERE step = '{step}' AND key = record.id)"
        assert count(f"{table} AS record WHERE {made} <> 1") == 0, step
    assert count("flows_processinstance") == sum(map(count, set(calls.values())))
