"""The site as its REST API shows it."""

from django.contrib.auth.models import User
from rest_framework.test import APIClient


def request(method, address, body=None):
    client = APIClient()
    client.force_authenticate(User.objects.get(username="operator"))
    response = getattr(client, method)(f"/api/{address}", body, format="json")
    assert response.status_code < 300, f"{address}: {response.status_code} {response.content}"
    return response


def get(address):
    return request("get", address).json()


def rows(address):
    page = get(f"{address}{'&' if '?' in address else '?'}page_size=200")
    assert page["next"] is None
    return page["results"]


def history(instance):
    return rows(f"instances/{instance}/history/")


def attempt_metrics():
    lines = request("get", "metrics/").content.decode().splitlines()
    samples = (line.rpartition(" ") for line in lines if line.startswith("flows_attempt"))
    return {name: round(float(value), 6) for name, _, value in samples}


def everything():
    instances = [instance["id"] for instance in rows("instances/")]
    return {
        "instances": {str(pk): get(f"instances/{pk}/") for pk in instances},
        "history": {str(pk): history(pk) for pk in instances},
        "incidents": [get(f"incidents/{each['id']}/") for each in rows("incidents/?state=any")],
        "tasks": [get(f"tasks/{each['id']}/") for each in rows("tasks/?state=any&everyone=true")],
        "definitions": [get(f"definitions/{each['name']}/") for each in rows("definitions/")],
        "external tasks": get("engine-rest/external-task"),
        "pauses": get("pauses/"),
        "breakers": get("breakers/"),
        "metrics": attempt_metrics(),
    }


def fetch_and_lock(worker, parcel):
    topic = {"topicName": "shipping", "lockDuration": 3_600_000, "businessKey": parcel}
    body = {"workerId": worker, "maxTasks": 1, "topics": [topic]}
    return request("post", "engine-rest/external-task/fetchAndLock", body).json()


def answer(task, outcome, **body):
    request("post", f"engine-rest/external-task/{task['id']}/{outcome}", {"workerId": task["workerId"], **body})
