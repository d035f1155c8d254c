import re
import threading
import time
from datetime import timedelta

import pytest
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext

import flows
from flows.models import Token
from flows.operations.health import health
from flows.testing import advance
from tests.external.wire import offer, start
from tests.shop.models import Invoice
from tests.support import fresh, postgres_only, publish

DATE = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}\+0000")


def instances(tasks):
    return [int(task["processInstanceId"]) for task in tasks]


def test_a_task_has_every_key_of_the_protocol(worker):
    instance = offer("fields: {region: eu, seats: 3}, uses: [given]", vars={"given": 1.5, "other": "unseen"})
    response = worker.ask({"includeExtensionProperties": True})
    (task,) = response.json()
    token = instance.tokens.get()

    assert response["Content-Type"] == "application/json"
    assert DATE.fullmatch(task.pop("createTime")) and DATE.fullmatch(task.pop("lockExpirationTime"))
    assert task.pop("id")
    assert task == {
        "topicName": "charge",
        "activityId": "charge",
        "activityInstanceId": token.visit,
        "executionId": str(token.pk),
        "processInstanceId": str(instance.pk),
        "processDefinitionId": str(instance.definition_id),
        "processDefinitionKey": "Flow",
        "processDefinitionVersionTag": None,
        "businessKey": instance.record_key,
        "tenantId": None,
        "workerId": "first",
        "errorMessage": None,
        "errorDetails": None,
        "retries": None,
        "priority": 0,
        "suspended": False,
        "extensionProperties": {"region": "eu", "seats": "3"},
        "variables": {
            "given": {"type": "Double", "value": 1.5, "valueInfo": {}},
            "recordKey": {"type": "String", "value": instance.record_key, "valueInfo": {}},
            "region": {"type": "String", "value": "eu", "valueInfo": {}},
            "seats": {"type": "Integer", "value": 3, "valueInfo": {}},
        },
    }


@pytest.mark.parametrize(
    ("keys", "topic", "seen"),
    [
        ("", {}, {"recordKey"}),
        ("uses: [given]", {"variables": []}, set()),
        ("uses: [given]", {"variables": ["given", "other", "unknown"]}, {"given"}),
        ("uses: [given], fields: {region: eu}", {"localVariables": True}, {"recordKey", "region"}),
    ],
)
def test_a_worker_sees_only_what_the_step_uses(worker, keys, topic, seen):
    offer(keys, vars={"given": 1, "other": 2})
    assert set(worker.take(topic)["variables"]) == seen


def test_tasks_come_oldest_first_over_all_topics_and_only_once(worker, rival):
    publish("ship: topic: ship", name="Shipping")
    first, second, third, fourth = offer(), start("Shipping"), start(), start("Shipping")
    topics = [{"topicName": name, "lockDuration": 1000} for name in ("ship", "charge")]
    newest_first = [{"sortBy": "createTime", "sortOrder": "desc"}]

    assert worker.fetch(maxTasks=None) == worker.fetch(topics=[]) == []
    assert instances(worker.fetch(topics=topics, maxTasks=2)) == [first.pk, second.pk]
    assert instances(rival.fetch(topics=topics, sorting=newest_first)) == [fourth.pk, third.pk]
    assert worker.fetch(topics=topics) == []


def test_each_topic_has_its_own_filters(worker):
    publish("charge: topic: charge", name="Other")
    first, second, other = offer(), start(), start("Other")

    assert worker.fetch({"processDefinitionId": "no such id"}) == []
    assert worker.fetch({"businessKey": second.business_key, "processDefinitionKey": "Other"}) == []
    assert instances(worker.fetch({"businessKey": second.business_key})) == [second.pk]
    assert instances(worker.fetch({"processDefinitionKeyIn": ["Other", "Unknown"]})) == [other.pk]
    unset = {"tenantIdIn": [], "processVariables": {}, "withoutTenantId": True, "businessKey": None}
    assert instances(worker.fetch(unset | {"processDefinitionIdIn": [first.definition_id]})) == [first.pk]


def test_branches_are_fetched_by_topic_and_join(worker):
    publish(
        "both parallel: branches: [charge, ship], next: paid",
        "charge: topic: charge",
        "ship: topic: ship",
        "paid: setField: status, value: paid",
    )
    instance = start()
    charge = worker.take()
    assert worker.fetch() == []
    worker.do("complete", worker.take({"topicName": "ship"}))
    assert instance.record.status == "draft"
    worker.do("complete", charge)
    assert instance.record.status == "paid"


def test_paused_work_is_passed_over_until_it_is_resumed(worker):
    publish("charge: topic: charge", name="Other")
    paused, other = offer(), start("Other")
    flows.pause("Flow")

    assert instances([worker.take()]) == [other.pk]
    assert instances(worker.tasks(suspended="true")) == [paused.pk]
    flows.resume("Flow")
    assert instances(worker.fetch()) == [paused.pk]


def test_an_aborted_record_is_never_handed_out(worker):
    instance = offer(head="record: Invoice\nabortOn: {status: [void]}")
    Invoice.objects.update(status="void")
    assert worker.fetch() == []
    assert fresh(instance).state == "cancelled"


def test_a_topic_that_nobody_polls_is_reported(worker):
    offer()
    advance(timedelta(minutes=3))
    assert health().unfetched == 1
    worker.take()
    assert health().unfetched == 0


def test_a_fetch_has_a_shift_watch_the_end_of_the_lock(worker):
    instance, announced = offer(), []

    def hear(at, **kwargs):
        announced.append(at)

    flows.signals.work_due.connect(hear)
    worker.take()
    flows.signals.work_due.disconnect(hear)
    assert announced == [pytest.approx(instance.tokens.get().due, abs=0.001)]


@postgres_only
@pytest.mark.django_db(transaction=True)
def test_a_locked_record_holds_up_no_other_task(worker):
    blocked, free = offer(), start()
    fetched = []

    def fetch():
        fetched.extend(worker.fetch(maxTasks=1))
        connection.close()

    with transaction.atomic():
        Invoice.objects.select_for_update().get(pk=blocked.record_key)
        thread = threading.Thread(target=fetch)
        thread.start()
        thread.join(20)
        assert instances(fetched) == [free.pk]
    assert instances(worker.fetch()) == [blocked.pk]


@pytest.mark.django_db(transaction=True)
def test_a_long_poll_holds_no_transaction_and_takes_what_arrives(worker, monkeypatch):
    publish("charge: topic: charge")
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", True)
    in_transaction, started = [], []

    def meanwhile(seconds):
        in_transaction.append(connection.in_atomic_block)
        if len(in_transaction) == 3:
            started.append(start().pk)

    monkeypatch.setattr(time, "sleep", meanwhile)
    assert instances(worker.fetch(asyncResponseTimeout=20_000)) == started
    assert in_transaction == [False] * 3


def test_an_idle_long_poll_ends_at_the_sites_limit_and_costs_a_query_a_look(worker, settings, monkeypatch):
    settings.FLOWS = {"LONG_POLL_LIMIT": "PT0.5S"}
    offer()
    worker.take()
    naps, sleep = [], time.sleep
    monkeypatch.setattr(time, "sleep", lambda seconds: (naps.append(seconds), sleep(seconds)))

    with CaptureQueriesContext(connection) as queries:
        assert worker.fetch(asyncResponseTimeout=1_800_000) == []
    assert 0 < sum(naps) <= 0.5
    assert sum("flows_" in query["sql"] for query in queries) == len(naps) + 1
    assert Token.objects.get().state == "running"


def test_use_priority_fetches_the_highest_first(worker):
    offer()
    for priority in (5, -1, 9):
        flows.start("Flow", Invoice.objects.create(), priority=priority)
    advance()
    listed = worker.get("external-task", priorityHigherThanOrEquals=0, sortBy="taskPriority", sortOrder="desc")
    assert [task["priority"] for task in listed.json()] == [9, 5, 0]
    fetched = [worker.ask({}, maxTasks=1, usePriority=asked).json()[0] for asked in (False, True, True, True)]
    assert [task["priority"] for task in fetched] == [0, 9, 5, -1]
