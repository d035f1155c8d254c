"""Shorthand for calling the API."""

from django.contrib.auth.models import Group, Permission, User
from rest_framework.test import APIClient

ROOT = "/api/flows/"
ERROR_KEYS = {"type", "message", "code", "retryable", "details"}

APPROVAL = """
processes:
  - name: Approval
    record: Invoice
    steps:
      - {name: review, kind: userTask, args: {assignee: Finance, form: Review}}
      - {name: decide, kind: decision, args: {if: "action == 'approve'", then: approve, else: reject}}
      - {name: approve, kind: serviceTask, args: {setField: status, value: approved, next: end}}
      - {name: reject, kind: serviceTask, args: {setField: status, value: rejected}}
forms:
  - name: Review
    fields: [number, total, status, customer, customer.creditLimit, sentAt]
    editable: [total, dueDate]
    actions: [approve, reject]
"""


def person(name, *permissions, group=None, **flags):
    user = User.objects.create_user(name, password=name, **flags)
    user.user_permissions.set([Permission.objects.get(codename=codename) for codename in permissions])
    if group:
        user.groups.add(Group.objects.get_or_create(name=group)[0])
    return user


class Client(APIClient):
    def read(self, address, status=200, **query):
        return checked(self.get(ROOT + address, query), status)

    def send(self, address, body=None, status=200, **options):
        return checked(self.post(ROOT + address, body, format="json", **options), status)

    def ids(self, address, **query):
        return {row["id"] for row in self.read(address, **query)["results"]}


def client_for(user):
    client = Client()
    client.force_login(user)
    return client


def checked(response, status):
    assert response.status_code == status, response.content
    assert response["Content-Type"] == "application/json"
    body = response.json()
    if status >= 400 and status != 503:
        assert set(body) == ERROR_KEYS
    return body


def pks(*rows):
    return {row.pk for row in rows}
