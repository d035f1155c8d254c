"""A worker that speaks the protocol through Django's test client, and processes for it to work on."""

from base64 import b64encode

from django.test import Client

import flows
from flows.testing import advance
from tests.shop.models import Invoice
from tests.support import publish

ROOT = "/api/flows/engine-rest/"
USERNAME, PASSWORD = "worker", "only for tests"
WITH_VARS = "record: Invoice\nvars: [{name: given}, {name: made}, {name: other}]"
ROUTES = (
    "paid: setField: status, value: paid, next: end",
    "record: set: {failureMessage: '{error}', failureCode: '{errorCode}', status: failed}",
)


def basic(username=USERNAME, password=PASSWORD):
    return {"Authorization": "Basic " + b64encode(f"{username}:{password}".encode()).decode()}


def start(name="Flow", vars=None, **fields):
    """An instance over a new invoice, taken as far as its first external task."""
    instance = flows.start(name, Invoice.objects.create(**{"total": 100} | fields), vars)
    advance()
    return instance


def offer(keys="", *later, head=WITH_VARS, vars=None, **fields):
    publish(", ".join(filter(None, ["charge: topic: charge", keys])), *later, head=head)
    return start(vars=vars, **fields)


def refusal(response):
    return response.status_code, response.json()["code"]


class Worker:
    def __init__(self, name):
        self.name = name
        self.client = Client(headers=basic(), enforce_csrf_checks=True)

    def get(self, path, **query):
        return self.client.get(ROOT + path, query)

    def post(self, path, **body):
        return self.client.post(ROOT + path, body, content_type="application/json")

    def put(self, path, **body):
        return self.client.put(ROOT + path, body, content_type="application/json")

    def ask(self, topic=None, **body):
        topics = [{"topicName": "charge", "lockDuration": 60_000} | (topic or {})]
        return self.post(
            "external-task/fetchAndLock", **{"workerId": self.name, "maxTasks": 10, "topics": topics} | body
        )

    def fetch(self, topic=None, **body):
        response = self.ask(topic, **body)
        assert response.status_code == 200, response.content
        return response.json()

    def take(self, topic=None):
        (task,) = self.fetch(topic, maxTasks=1)
        return task

    def send(self, action, task, **body):
        return self.post(f"external-task/{task['id']}/{action}", **{"workerId": self.name} | body)

    def do(self, action, task, **body):
        response = self.send(action, task, **body)
        assert (response.status_code, response.content) == (204, b"")

    def tasks(self, **query):
        response = self.get("external-task", **query)
        assert response.status_code == 200, response.content
        return response.json()
