"""A real cluster on each broker, which loses its messages on the way."""

import pytest
import redis
from django_q.models import OrmQ

from flows.models import Heartbeat
from tests.servers import free_port
from tests.setups.programs import cluster, redis_server, web
from tests.setups.workload import PATIENCE, audit, order, publish_billing
from tests.shop.models import LedgerEntry
from tests.support import wait_until

pytestmark = pytest.mark.django_db(transaction=True)


def test_the_orm_broker_is_emptied_mid_run(log):
    publish_billing(seconds=0.02)
    with cluster(log), web(log) as client:
        order(client, range(12))
        wait_until(LedgerEntry.objects.exists, PATIENCE)
        OrmQ.objects.all().delete()
        order(client, range(12, 15))
        audit(15)


def test_redis_is_down_at_first_and_emptied_mid_run(log):
    publish_billing(seconds=0.02)
    address = {"host": "127.0.0.1", "port": free_port()}
    settings = {"Q_CLUSTER": {"redis": address | {"retry": None}, "timeout": 60, "retry": 120, "workers": 2}}
    with web(log, **settings) as client:
        order(client, range(1))
        with redis_server(log, address["port"]), cluster(log, **settings), redis.Redis(**address) as broker:
            # The message that failed would keep the next from being sent for ten seconds.
            Heartbeat.objects.all().delete()
            order(client, range(1, 12))
            wait_until(LedgerEntry.objects.exists, PATIENCE)
            broker.flushall()
            order(client, range(12, 15))
            audit(15)
            assert broker.info("commandstats")["cmdstat_rpush"]["calls"] > 0
    assert not OrmQ.objects.exists()
