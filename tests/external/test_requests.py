"""Who may call, what a bad request gets, and how values cross the wire."""

import json

import pytest
from django.test import Client
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from errorcodes import Code
from flows.camunda.urls import urlpatterns
from tests.external.wire import ROOT, basic, offer, refusal
from tests.support import fresh

COUNT = ROOT + "external-task/count"


@pytest.mark.parametrize("headers", [{}, basic(password="wrong")])
def test_a_stranger_is_asked_for_credentials(account, headers):
    response = Client(headers=headers).get(COUNT)
    assert (response.status_code, response["WWW-Authenticate"]) == (401, 'Basic realm="api"')


def test_every_call_needs_the_worker_permission(worker, account):
    account.user_permissions.clear()
    for pattern in urlpatterns:
        response = worker.post(str(pattern.pattern).replace("<str:", "").replace(">", ""))
        assert refusal(response) == (403, Code.NOT_PERMITTED)
        assert response.json()["type"] == "AuthorizationException"


def test_the_sites_other_authentication_works_too(account, client):
    client.force_login(account)
    response = client.get(COUNT, headers={"Accept": "text/html"})
    assert (response["Content-Type"], response.json()) == ("application/json", {"count": 0})


def test_the_sites_permission_class_guards_workers_too(worker, settings):
    settings.FLOWS = {"PERMISSION_CLASS": "rest_framework.permissions.IsAdminUser"}
    assert refusal(worker.ask()) == (403, Code.NOT_PERMITTED)


def test_the_protocol_is_not_in_the_openapi_schema(admin_client):
    response = admin_client.get("/api/schema/")
    assert response.status_code == 200
    assert "engine-rest" not in response.text


@pytest.mark.parametrize(
    ("topic", "body", "said"),
    [
        ({}, {"workerId": None}, "workerId"),
        ({}, {"workerId": "a\0"}, "workerId"),
        ({}, {"maxTasks": -1}, "maxTasks"),
        ({}, {"asyncResponseTimeout": 1_800_001}, "asyncResponseTimeout"),
        ({}, {"sorting": [{"sortBy": "priority", "sortOrder": "asc"}]}, "sortBy"),
        ({}, {"topics": ["charge"]}, "topics.0"),
        ({"lockDuration": 0}, {}, "lockDuration"),
        ({"lockDuration": "NaN"}, {}, "lockDuration"),
        ({"topicName": "\ud800"}, {}, "topicName"),
        ({"tenantIdIn": ["a"]}, {}, "no tenants"),
        ({"processDefinitionVersionTag": "v1"}, {}, "no tags"),
        ({"processVariables": {"given": 1}}, {}, "processVariables"),
    ],
)
def test_a_bad_fetch_is_a_400_that_names_the_cause(worker, topic, body, said):
    offer()
    response = worker.ask(topic, **body)
    assert refusal(response) == (400, Code.INVALID_INPUT)
    assert said in response.json()["message"]
    assert worker.take()


@pytest.mark.parametrize(
    "query",
    [
        {"sortBy": "id"},
        {"sortBy": "tenantId", "sortOrder": "asc"},
        {"tenantIdIn": "a"},
        {"priorityHigherThanOrEquals": "high"},
        {"maxResults": "many"},
        {"lockExpirationAfter": "2020-01-01"},
        {"topicName": "\0"},
    ],
)
def test_a_bad_query_is_a_400(worker, query):
    assert refusal(worker.get("external-task", **query)) == (400, Code.INVALID_INPUT)


@pytest.mark.parametrize("text", ["{", "[]", "null", "[" * 100_000])
def test_a_body_that_is_no_object_is_a_400(worker, text):
    response = worker.client.post(ROOT + "external-task/fetchAndLock", text, content_type="application/json")
    assert (response.status_code, response.json()["type"]) == (400, "InvalidRequestException")


def test_what_does_not_exist_is_a_404_with_a_body(worker):
    for response in (
        worker.get("external-task/nothing"),
        worker.get(f"external-task/1-{'0' * 32}-1/errorDetails"),
        worker.send("complete", {"id": "nothing"}),
        worker.post("process-definition/key/Nothing/start"),
        worker.post("message"),
    ):
        assert (*refusal(response), response.json()["type"]) == (404, Code.NOT_FOUND, "RestException")


def test_tenants_and_changes_of_priority_are_refused(worker):
    offer()
    assert "no tenants" in worker.post("process-definition/key/Flow/tenant-id/a/start").json()["message"]
    assert "be changed" in worker.put(f"external-task/{worker.take()['id']}/priority", priority=1).json()["message"]


@pytest.mark.parametrize(
    ("sent", "stored", "type_name"),
    [
        ({"type": "string", "value": "é"}, "é", "String"),
        ({"type": "Boolean", "value": "true"}, True, "Boolean"),
        ({"type": "Short", "value": "42"}, 42, "Integer"),
        ({"type": "long", "value": 2**31}, 2**31, "Long"),
        ({"type": "Double", "value": "0.5"}, 0.5, "Double"),
        ({"type": "Integer"}, None, "Null"),
        ({"type": "date", "value": "2025-01-02T03:04:05.678+0100"}, "2025-01-02T03:04:05.678+0100", "String"),
        ({"type": "Xml", "value": "<a/>"}, "<a/>", "String"),
        ({"type": "json", "value": '{"a": [1]}'}, {"a": [1]}, "Json"),
        ({"type": None, "value": [1, 2], "valueInfo": None}, [1, 2], "Json"),
        ({"value": 2**70}, 2**70, "Json"),
    ],
)
def test_a_value_goes_from_one_worker_to_the_next(worker, sent, stored, type_name):
    instance = offer("produces: [made]", "ship: topic: ship, uses: [made]")
    worker.do("complete", worker.take(), variables={"made": sent})
    assert fresh(instance).vars == {"made": stored}
    value = json.dumps(stored) if type_name == "Json" else stored
    assert worker.take({"topicName": "ship"})["variables"]["made"] == {
        "type": type_name,
        "value": value,
        "valueInfo": {},
    }


@pytest.mark.parametrize(
    "sent",
    [
        "hunter2",
        {"type": "Bytes", "value": "hunter2"},
        {"type": "Money", "value": "hunter2"},
        {"type": "Integer", "value": "hunter2"},
        {"type": "Integer", "value": 2**31},
        {"type": "Double", "value": "Infinity"},
        {"type": "Date", "value": "hunter2"},
        {"type": "Json", "value": {"a": "hunter2"}},
        {"type": "Json", "value": "[" * 100_000},
        {"value": "x" * 300_000},
    ],
)
def test_a_bad_value_is_refused_by_name_and_never_quoted(worker, sent):
    offer("produces: [made]")
    response = worker.send("complete", worker.take(), variables={"made": sent})
    assert refusal(response) == (400, Code.INVALID_INPUT)
    assert "hunter2" not in response.text
    assert "made" in response.text or "256 KB" in response.text


_KEYS = "workerId variables localVariables made type value valueInfo retries retryTimeout errorMessage errorDetails"
_KEYS += " errorCode newDuration lockDuration businessKey topics topicName maxTasks sorting externalTaskIds"
_SCALARS = st.sampled_from([None, True, 0, -1, 1, 10**400, 1e308, "", "first", "Json", "Date", "\0", "\ud800"])
_KEY = st.sampled_from(_KEYS.split())
_VALUES = st.recursive(_SCALARS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_KEY, inner, max_size=3))


@settings(derandomize=True, max_examples=25, deadline=None, suppress_health_check=list(HealthCheck))
@given(body=st.dictionaries(_KEY, _VALUES, max_size=4))
def test_no_body_is_a_500(worker, body):
    body = {"workerId": "first"} | body
    for action in ("extendLock", "lock", "bpmnError", "failure", "complete"):
        task = (worker.tasks(locked="true", workerId="first") or [offer("produces: [made]") and worker.take()])[0]
        assert worker.send(action, task, **body).status_code < 500
    for path in ("external-task/fetchAndLock", "external-task", "process-definition/key/Flow/start"):
        assert worker.post(path, **body).status_code < 500
