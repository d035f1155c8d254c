from datetime import timedelta
from pathlib import Path

import pytest

import flows
from errorcodes import Code, EngineError
from flows.models import Breaker, Incident
from flows.testing import advance, assert_path
from tests.external.wire import ROUTES, offer, refusal, start
from tests.shop.models import Invoice
from tests.support import fresh

APPROVE = "approve: setField: status, value: approved"


def test_complete_stores_vars_and_runs_what_follows_in_the_request(worker):
    instance = offer(
        "produces: [made]",
        "check decision: if: made == 7, then: paid, else: end",
        "paid: setField: status, value: paid",
        "ship: topic: ship",
    )
    task = worker.take()
    worker.do("complete", task, variables={"made": {"value": 7}})

    assert_path(instance, "charge", "check", "paid")
    assert (fresh(instance).vars, instance.record.status) == ({"made": 7}, "paid")
    assert instance.history.get(kind="succeeded").actor == "first"
    assert worker.take({"topicName": "ship"})["activityId"] == "ship"
    assert refusal(worker.send("complete", task)) == (404, Code.CLAIM_LOST)


def test_a_gates_refusal_goes_to_the_worker_who_keeps_the_task(worker, caplog):
    instance = offer("produces: [made]", APPROVE, total=0)
    task = worker.take()
    response = worker.send("complete", task, variables={"made": {"value": 1}})

    assert refusal(response) == (500, Code.GATE_REFUSED)
    assert response.json()["message"] == "An invoice needs a total before it is approved."
    assert response.json()["retryable"] is False
    assert (fresh(instance).vars, instance.history.count()) == ({}, 0)
    assert {record.levelname for record in caplog.records} == {"WARNING"}

    Invoice.objects.update(total=5)
    worker.do("complete", task)
    assert instance.record.status == "approved"


def test_a_gates_own_code_reaches_the_worker(worker):
    @flows.gate(Invoice, status="approved")
    def over_limit(invoice):
        raise EngineError("Over the limit.", code=22222)

    offer("", APPROVE)
    assert refusal(worker.send("complete", worker.take())) == (500, 22222)


@pytest.mark.parametrize("keys", ["", "produces: [made]"])
@pytest.mark.parametrize("name", ["other", "undeclared"])
def test_a_worker_sets_only_what_the_step_produces(worker, keys, name):
    instance = offer(keys)
    task = worker.take()
    response = worker.send("complete", task, variables={name: {"value": 1}})
    assert refusal(response) == (400, Code.INVALID_INPUT)
    assert name in response.json()["message"]
    worker.do("complete", task)
    assert fresh(instance).vars == {}


def test_local_variables_outlive_the_task_only_if_the_step_produces_them(worker):
    instance = offer("produces: [made]")
    worker.do("complete", worker.take(), localVariables={"made": {"value": 1}, "scratch": {"value": 2}})
    assert fresh(instance).vars == {"made": 1}


def test_a_transient_variable_steers_the_request_and_is_not_stored(worker):
    instance = offer("produces: [made]", "check decision: if: made == 7, then: approve, else: end", APPROVE)
    transient = {"value": 7, "valueInfo": {"transient": True}}
    worker.do("complete", worker.take(), variables={"made": transient, "scratch": transient})
    assert (instance.record.status, fresh(instance).vars) == ("approved", {})


def test_a_step_with_a_policy_keeps_its_own_count_and_waits(worker):
    instance = offer("retry: {count: 2, every: PT30S}, onError: record", *ROUTES)
    shown = []
    for retries in (99, None, 99):
        shown.append((task := worker.take())["retries"])
        worker.do("failure", task, errorMessage="card declined", retries=retries, retryTimeout=1)
        advance(timedelta(seconds=25))
        assert worker.fetch() == []
        advance(timedelta(seconds=5))

    assert shown == [3, 2, 1]
    assert (instance.record.status, instance.record.failure_message) == ("failed", "card declined")
    assert Incident.objects.get().resolution == "routed"


def test_an_explicit_zero_ends_the_attempts_early(worker):
    instance = offer("retry: {count: 5, every: PT30S}, onError: record", *ROUTES)
    worker.do("failure", worker.take(), errorMessage="no such card", retries=0)
    assert instance.record.failure_message == "no such card"


def test_a_step_with_no_policy_follows_the_worker(worker):
    instance = offer()
    worker.do("failure", worker.take(), errorMessage="down", errorDetails={"line": 3}, retries=5, retryTimeout=600_000)
    advance(timedelta(minutes=9))
    assert worker.fetch() == []
    advance(timedelta(minutes=1))
    for retries in (5, 4, 3, 2):
        task = worker.take()
        assert (task["retries"], task["errorMessage"], task["errorDetails"]) == (retries, "down", '{"line": 3}')
        worker.do("failure", task, errorMessage="down", retries=retries - 1)
    worker.do("failure", worker.take(), errorMessage="still down")

    incident = Incident.objects.open().get()
    assert (incident.message, incident.traceback, incident.attempts) == ("still down", '{"line": 3}', 6)
    assert fresh(instance).state == "stalled"
    assert worker.fetch() == []
    flows.retry(incident)
    assert worker.take()["retries"] is None


def test_a_failure_is_recorded_even_if_its_route_is_refused(worker):
    instance = offer("onError: approve, next: end", APPROVE, total=0)
    worker.do("failure", worker.take(), errorMessage="down")
    advance()
    assert instance.history.get(kind="failed").message == "down"
    assert Incident.objects.open().get().code == Code.GATE_REFUSED


def test_a_workers_text_is_cleaned_of_secrets_and_of_what_no_column_takes(worker):
    head = "record: Invoice\nvars: [{name: old, clearAfter: charge}, {name: new, clearAfter: charge}]"
    offer("uses: [old], produces: [new]", head=head, vars={"old": "hunter2"})
    task = worker.take()
    assert task["variables"]["old"]["value"] == "hunter2"
    text = "hunter2 or swordfish\0 \ud83d" + "x" * 30_000
    worker.do("failure", task, errorMessage=text, errorDetails=text, variables={"new": {"value": "swordfish"}})

    incident = Incident.objects.get()
    for stored in (incident.message, incident.traceback):
        assert stored.startswith("******** or ******** ?xxx") and stored.endswith("…")


def test_a_business_error_takes_its_catch_and_never_on_error(worker):
    caught = offer("onError: record, catch: {declined: paid}, produces: [made], next: end", *ROUTES)
    worker.do("bpmnError", worker.take(), errorCode="declined", variables={"made": {"value": "why"}})
    assert (caught.record.status, fresh(caught).vars) == ("paid", {"made": "why"})

    uncaught = start()
    worker.do("bpmnError", worker.take(), errorCode="stolen", errorMessage="Reported last week.")
    assert fresh(uncaught).state == "stalled"
    assert Incident.objects.get().message == "Nothing catches the business error stolen: Reported last week."


def test_a_cancelled_or_aborted_attempt_commits_nothing(worker):
    head = "record: Invoice\nabortOn: {status: [void]}\nvars: [{name: made}]"
    cancelled, aborted = offer("produces: [made]", APPROVE, head=head), start()
    tasks = worker.fetch()
    flows.cancel(cancelled)
    Invoice.objects.filter(pk=aborted.record_key).update(status="void")

    for task, instance in zip(tasks, (cancelled, aborted), strict=True):
        assert refusal(worker.send("complete", task, variables={"made": {"value": 1}})) == (404, Code.CLAIM_LOST)
        assert (fresh(instance).state, fresh(instance).vars) == ("cancelled", {})


def test_failures_open_a_breaker_and_a_probe_closes_it(worker, settings):
    settings.FLOWS = {"BREAKERS": {"bank": {"failures": 2}}}
    offer("breaker: bank, onError: record", *ROUTES)
    start()
    waiting = [start(), start()]
    for _ in range(2):
        worker.do("failure", worker.take(), errorMessage="bank is down", retries=0)
    assert Breaker.objects.get().is_open
    assert worker.fetch() == []

    advance(timedelta(seconds=31))
    (probe,) = worker.fetch()
    worker.do("failure", probe, errorMessage="bank is down", retries=0)
    assert worker.fetch() == []

    advance(timedelta(seconds=61))
    (probe,) = worker.fetch()
    worker.do("complete", probe)
    advance(timedelta(seconds=11))
    worker.do("complete", worker.take())
    assert not Breaker.objects.get().is_open
    assert [instance.record.status for instance in waiting] == ["paid", "paid"]


def test_setting_retries_opens_and_resolves_an_incident(worker):
    offer()
    (task,) = worker.tasks()
    path = f"external-task/{task['id']}/retries"
    assert worker.put(path, retries=0).status_code == 204
    assert Incident.objects.open().get().message == "worker set the task's retries to 0."
    assert worker.fetch() == []

    assert worker.put(path, retries=2).status_code == 204
    assert (Incident.objects.get().resolution, Incident.objects.get().resolved_by) == ("retried", "worker")
    assert worker.take()["retries"] == 2
    assert refusal(worker.put(path, retries=0)) == (400, Code.WRONG_STATE)


def test_retries_are_set_for_all_the_tasks_or_none(worker):
    offer("retry: {count: 1, every: PT1S}")
    start()
    tasks = worker.fetch()
    for task in tasks:
        worker.do("failure", task, retries=0)
    ids, gone = [task["id"] for task in tasks], f"0-{'0' * 32}-1"

    assert worker.put("external-task/retries", retries=1, externalTaskIds=[*ids, gone]).status_code == 404
    assert Incident.objects.open().count() == 2
    assert worker.put("external-task/retries", retries=1, externalTaskIds=ids).status_code == 204
    assert [task["retries"] for task in worker.fetch()] == [2, 2]
    assert refusal(worker.put(f"external-task/{ids[0]}/retries", retries=9)) == (400, Code.WRONG_STATE)


def test_the_manuals_process_runs(worker):
    manual = Path(__file__).parents[2].joinpath("docs", "external-workers.md").read_text()
    flows.publish(manual.split("```yaml")[1].split("```")[0])
    invoice = Invoice.objects.create()
    advance()
    worker.do("complete", worker.take({"topicName": "charge-card"}), variables={"receipt": {"value": "R-1"}})
    assert fresh(invoice).status == "paid"
