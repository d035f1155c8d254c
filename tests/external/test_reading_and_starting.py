import pytest

from errorcodes import Code
from flows.models import ProcessInstance
from flows.testing import advance
from tests.external.wire import offer, refusal, start
from tests.shop.models import Invoice
from tests.support import publish

START = "process-definition/key/Flow/start"


@pytest.fixture
def mixed(worker):
    """Instances by the state of their task."""
    publish("ship: topic: ship", name="Shipping")
    made = {"locked": offer(), "stalled": start(), "retrying": start(), "free": start(), "ship": start("Shipping")}
    worker.name = "7"
    worker.take()
    worker.do("failure", worker.take(), errorDetails="<b>trace</b> é")
    worker.name = "other"
    worker.do("failure", worker.take(), retries=1, retryTimeout=600_000)
    return {str(instance.pk): name for name, instance in made.items()}


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({"locked": "false"}, "locked stalled retrying free ship"),
        ({"topicName": "ship"}, "ship"),
        ({"workerId": "7"}, "locked"),
        ({"workerId": "other"}, "retrying"),
        ({"locked": "true"}, "locked retrying"),
        ({"notLocked": "true", "withRetriesLeft": "true", "active": "true"}, "free ship"),
        ({"noRetriesLeft": "true"}, "stalled"),
        ({"activityIdIn": ["ship", "unknown"]}, "ship"),
        ({"processDefinitionKey": "Shipping"}, "ship"),
        ({"processInstanceId": "unknown"}, ""),
        ({"lockExpirationAfter": "2020-01-01T00:00:00.000+0000"}, "locked retrying"),
        ({"lockExpirationBefore": "2020-01-01T00:00:00.000+0000"}, ""),
    ],
)
def test_listing_and_counting_agree_by_get_and_by_post(worker, mixed, query, expected):
    listed = worker.tasks(**query)
    assert [mixed[task["processInstanceId"]] for task in listed] == expected.split()
    assert worker.post("external-task", **query).json() == listed
    assert worker.get("external-task/count", **query).json() == {"count": len(listed)}
    assert worker.post("external-task/count", **query).json() == {"count": len(listed)}


def test_sorting_and_paging(worker, mixed):
    def names(**query):
        return " ".join(mixed[task["processInstanceId"]] for task in worker.tasks(**query))

    assert names(sortBy="id", sortOrder="desc", firstResult=1, maxResults=2) == "free retrying"
    assert names(sortBy="createTime", sortOrder="asc") == "locked free ship stalled retrying"
    assert names(sortBy="lockExpirationTime", sortOrder="asc", maxResults=2) == "locked retrying"
    assert names(processInstanceIdIn=",".join(list(mixed)[:2])) == "locked stalled"


def test_one_task_and_its_details(worker, mixed):
    locked, stalled, *_rest = worker.tasks()
    assert worker.get(f"external-task/{stalled['id']}").json() == stalled
    assert (stalled["retries"], stalled["workerId"], locked["workerId"]) == (0, None, "7")

    details = worker.get(f"external-task/{stalled['id']}/errorDetails")
    assert (details.text, details["Content-Type"]) == ("<b>trace</b> é", "text/plain; charset=utf-8")
    assert worker.get(f"external-task/{locked['id']}/errorDetails").status_code == 204


def test_start_by_key(worker):
    publish("charge: topic: charge, uses: [given]", head="vars: [{name: given}, {name: pin, clearAfter: charge}]")
    given = {"given": {"value": [1]}, "pin": {"value": "4711"}}
    response = worker.post(START, variables=given, businessKey="order 1", withVariablesInReturn=True)
    instance = ProcessInstance.objects.get()

    assert response.status_code == 200
    assert response.json() == {
        "id": str(instance.pk),
        "definitionId": str(instance.definition_id),
        "definitionKey": "Flow",
        "businessKey": "order 1",
        "caseInstanceId": None,
        "tenantId": None,
        "ended": False,
        "suspended": False,
        "links": [],
        "variables": {
            "given": {"type": "Json", "value": [1], "valueInfo": {}},
            "pin": {"type": "String", "value": "********", "valueInfo": {}},
        },
    }
    advance()
    assert worker.take({"businessKey": "order 1"})["variables"]["given"]["value"] == "[1]"


def test_a_record_is_named_by_its_business_key_or_its_own(worker):
    decoy = Invoice.objects.create(number="twin")
    wanted = Invoice.objects.create(number=str(decoy.pk))
    Invoice.objects.create(number="twin")
    publish("charge: topic: charge", head="trigger: {onCreate: Invoice, businessKey: number}")

    def started(**body):
        return ProcessInstance.objects.get(pk=worker.post(START, **body).json()["id"]).record

    assert started(businessKey=wanted.number) == wanted
    assert started(variables={"recordKey": {"value": decoy.pk}}) == decoy
    assert refusal(worker.post(START)) == refusal(worker.post(START, businessKey="twin")) == (400, Code.INVALID_INPUT)
    for key in ("none", "\0", 10**30, [1]):
        assert refusal(worker.post(START, variables={"recordKey": {"value": key}})) == (404, Code.NOT_FOUND)
