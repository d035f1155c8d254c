"""The unmodified camunda-external-task-client-python3, against a live server."""

from datetime import timedelta

import pytest
from camunda.client.engine_client import EngineClient
from camunda.external_task.external_task_worker import ExternalTaskWorker, NoExternalTaskFound

from flows.models import Incident, ProcessInstance
from flows.testing import advance
from tests.external.wire import PASSWORD, ROUTES, USERNAME, offer
from tests.support import fresh, publish

CONFIG = {"auth_basic": {"username": USERNAME, "password": PASSWORD}, "asyncResponseTimeout": 50}
CONFIG |= {"timeoutDeltaMillis": 60_000}


@pytest.fixture
def work(engine_url):
    # This client sends a numeric id as text when it fetches, and as a number afterwards.
    worker = ExternalTaskWorker(7, engine_url, CONFIG)
    return lambda handler: worker.fetch_and_execute("charge", handler)


def test_start_and_success(engine_url, work):
    publish("charge: topic: charge, uses: [given], produces: [made]", head="vars: [{name: given}, {name: made}]")
    started = EngineClient(engine_url, CONFIG).start_process("Flow", {"given": {"items": [2, 3]}}, business_key="A-1")
    advance()
    work(lambda task: task.complete({"made": [task.get_business_key(), sum(task.get_variable("given")["items"])]}))

    instance = ProcessInstance.objects.get(pk=started["id"])
    assert (instance.state, instance.vars["made"]) == ("completed", ["A-1", 5])
    with pytest.raises(NoExternalTaskFound):
        work(None)


def test_failure_goes_to_on_error_after_the_steps_own_attempts(work):
    instance = offer("retry: {count: 2, every: PT30S}, onError: record", *ROUTES)
    for _ in range(3):
        assert instance.record.status == "draft"
        work(lambda task: task.failure("card declined", "a trace", max_retries=50, retry_timeout=1))
        advance(timedelta(seconds=30))
    assert (instance.record.status, instance.record.failure_message) == ("failed", "card declined")


def test_the_clients_own_count_ends_in_an_incident(work):
    offer()
    for _ in range(5):
        work(lambda task: task.failure("down", "a trace", max_retries=4, retry_timeout=0))
    assert (Incident.objects.open().get().attempts, Incident.objects.get().traceback) == (5, "a trace")


def test_a_business_error(work):
    instance = offer("catch: {declined: record}", *ROUTES)
    work(lambda task: task.bpmn_error("declined", "No funds."))
    assert instance.record.failure_message == "declined: No funds."


def test_a_lost_lock(work):
    instance = offer("produces: [made]")

    def too_slow(task):
        advance(timedelta(minutes=6))
        return task.complete({"made": "late"})

    with pytest.raises(Exception, match="received 404 : RestException"):
        work(too_slow)
    assert fresh(instance).vars == {}
    work(lambda task: task.complete({"made": "in time"}))
    assert fresh(instance).vars == {"made": "in time"}
