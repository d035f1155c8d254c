import time
from datetime import timedelta

import pytest

from errorcodes import Code
from flows.db import clock
from flows.models import Incident
from flows.testing import advance
from tests.external.wire import ROUTES, offer, refusal, start
from tests.support import fresh

ACTIONS = {"complete": {}, "failure": {}, "bpmnError": {"errorCode": "no"}, "extendLock": {"newDuration": 1000}}


def lapsed(worker):
    """A task whose lock has run out, which nobody has noticed yet."""
    task = worker.take({"lockDuration": 1})
    time.sleep(0.01)
    return task


@pytest.mark.parametrize("action", ACTIONS)
def test_only_the_worker_who_holds_a_task_may_act_on_it(worker, rival, action):
    offer()
    assert refusal(rival.send(action, worker.tasks()[0], **ACTIONS[action])) == (400, Code.WRONG_STATE)
    response = rival.send(action, worker.take(), **ACTIONS[action])
    assert refusal(response) == (400, Code.WRONG_STATE)
    assert "'first'" in response.json()["message"] and "'second'" in response.json()["message"]


@pytest.mark.parametrize("action", [*ACTIONS, "unlock"])
def test_a_lost_claim_is_fenced_off_even_under_the_same_worker_id(worker, action):
    instance = offer()
    old, new = lapsed(worker), worker.take()
    response = worker.send(action, old, **ACTIONS.get(action, {}))

    assert refusal(response) == (404, Code.CLAIM_LOST)
    assert response.json()["message"].startswith(f"External task with id {old['id']} does not exist")
    assert old["activityInstanceId"] == new["activityInstanceId"]
    worker.do("complete", new)
    assert fresh(instance).state == "completed"


def test_a_lock_that_has_just_run_out_completes_but_does_not_extend(worker):
    instance = offer()
    task = lapsed(worker)
    assert refusal(worker.send("extendLock", task, newDuration=1000)) == (400, Code.WRONG_STATE)
    worker.do("complete", task)
    assert fresh(instance).state == "completed"


def test_a_task_that_kills_its_workers_ends_as_a_failure(worker):
    instance = offer("onError: record", *ROUTES)
    for _ in range(3):
        assert worker.take()["retries"] == 1
        advance(timedelta(seconds=61))
    assert (instance.record.status, instance.record.failure_code) == ("failed", Code.WORKER_LOST)


def test_extending_counts_from_now(worker, rival):
    instance = offer()
    task = worker.take()
    worker.do("extendLock", task, newDuration=600_000)
    assert instance.tokens.get().due == pytest.approx(clock.now() + 600, abs=20)
    advance(timedelta(minutes=9))
    assert rival.fetch() == []
    worker.do("complete", task)


def test_no_lock_outlasts_the_steps_time_limit(worker):
    instance = offer("timeLimit: PT10S, onError: record", *ROUTES)
    task = worker.take()
    worker.do("extendLock", task, newDuration=2**63 - 1)
    advance(timedelta(seconds=11))
    assert refusal(worker.send("complete", task)) == (404, Code.CLAIM_LOST)
    assert instance.record.failure_code == Code.TIME_LIMIT


def test_the_longest_lock_that_a_client_can_ask_for_is_granted(worker):
    offer()
    assert worker.take({"lockDuration": 2**63 - 1})["lockExpirationTime"] > "2100"


def test_unlocking_spends_nothing_and_keeps_the_place_in_the_queue(worker, rival):
    first, _second = offer("onError: end"), start()
    for _ in range(4):
        task = worker.take()
        assert task["processInstanceId"] == str(first.pk)
        assert rival.client.post(f"/api/flows/engine-rest/external-task/{task['id']}/unlock").status_code == 204
    assert not first.history.exists()


def test_a_listed_task_is_locked_and_completed_under_its_id(worker, rival):
    instance = offer()
    (task,) = worker.tasks()
    worker.do("lock", task, lockDuration=30_000)
    assert refusal(rival.send("lock", task, lockDuration=1000)) == (400, Code.WRONG_STATE)
    assert rival.fetch() == []

    worker.do("lock", task, lockDuration=1)
    time.sleep(0.01)
    rival.do("lock", task, lockDuration=30_000)
    assert worker.send("complete", task).status_code == 400
    rival.do("complete", task)
    assert fresh(instance).state == "completed"


def test_a_lock_never_makes_a_retry_early_or_hides_an_incident(worker):
    offer("retry: {count: 1, every: PT30S}")
    for state in ("retrying", "stalled"):
        worker.do("failure", worker.take())
        response = worker.send("lock", worker.tasks()[0], lockDuration=1000)
        assert refusal(response) == (400, Code.WRONG_STATE)
        assert state in response.json()["message"]
        advance(timedelta(seconds=30))
    assert Incident.objects.open().count() == 1
