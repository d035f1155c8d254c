"""PostgreSQL behind PgBouncer, and behind Django's own pool."""

import pytest
from django.conf import settings as own_settings

from flows.models import Incident
from tests.setups.programs import cluster, database, pgbouncer, web
from tests.setups.workload import PATIENCE, audit, order, publish_billing
from tests.shop.models import Invoice, LedgerEntry
from tests.support import postgres_only, wait_until

pytestmark = [postgres_only, pytest.mark.django_db(transaction=True)]


def workers_seen():
    return set(LedgerEntry.objects.values_list("key", flat=True))


def test_pgbouncer_in_transaction_mode(log):
    publish_billing(seconds=0.02)
    with pgbouncer(log, server_connections=4) as port:
        settings = {"DATABASES": {"default": database(HOST="127.0.0.1", PORT=port)}}
        with cluster(log, **settings), web(log, **settings) as client:
            order(client, range(15))
            audit(15)
            assert client.post("/invoices/again/").raise_for_status().text == "15"
            wait_until(lambda: LedgerEntry.objects.count() == 60, PATIENCE)
    assert not Incident.objects.exists()


def test_djangos_pool_with_workers_that_are_recycled(log):
    publish_billing(seconds=0.02)
    settings = {
        "DATABASES": {"default": database(OPTIONS={"pool": {"min_size": 2, "max_size": 4}})},
        "Q_CLUSTER": own_settings.Q_CLUSTER | {"max_rss": 1},
    }
    with cluster(log, **settings), web(log, **settings) as client:

        def run_more():
            made = Invoice.objects.count()
            order(client, range(made, made + 4))
            audit(made + 4)
            return workers_seen()

        # Only two are there at first, so any more were forked from a sentinel that had been at work.
        wait_until(lambda: len(run_more()) >= 4, PATIENCE)
    assert "psycopg" not in log.read_text()
