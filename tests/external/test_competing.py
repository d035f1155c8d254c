from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from threading import Barrier

import pytest
from django.db import connection

import flows
from flows.models import HistoryEntry, ProcessInstance
from flows.testing import advance
from tests.external.wire import Worker, offer
from tests.shop.models import Invoice
from tests.support import postgres_only, publish

pytestmark = pytest.mark.django_db(transaction=True)


def eight_workers(work):
    """Each has a connection of its own. They share one id, as the processes of a real deployment often do."""
    together = Barrier(8)

    def run(_):
        with closing(connection):
            together.wait()
            return work(Worker("shared"))

    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(run, range(8)))


@postgres_only
def test_eight_competing_workers_do_each_of_2000_tasks_once(account):
    publish("charge: topic: charge", "paid: setField: status, value: paid")
    Invoice.objects.bulk_create(Invoice() for _ in range(2000))
    flows.start_many("Flow", Invoice.objects.all())
    advance()

    def drain(worker):
        done = []
        while tasks := worker.fetch({"lockDuration": 600_000}, maxTasks=25):
            for task in tasks:
                worker.do("complete", task)
                done.append(task["processInstanceId"])
        return done

    shares = eight_workers(drain)

    assert all(shares)
    completions = Counter(instance for share in shares for instance in share)
    assert (len(completions), completions.total()) == (2000, 2000)
    assert HistoryEntry.objects.filter(kind="succeeded").count() == 2000
    assert Invoice.objects.filter(status="paid").count() == 2000
    assert not ProcessInstance.objects.live().exists()


def test_of_eight_answers_to_one_task_one_counts(worker):
    instance = offer()
    (task,) = worker.fetch(workerId="shared")
    assert sorted(eight_workers(lambda racer: racer.send("complete", task).status_code)) == [204] + [404] * 7
    assert instance.history.count() == 1
