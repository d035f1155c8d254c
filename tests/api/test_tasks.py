import pytest
from django.contrib.auth.models import Group
from django.db import connection

import flows
from errorcodes import Code
from flows.testing import advance
from tests.api.calls import APPROVAL, client_for, person
from tests.support import fresh, publish


@pytest.fixture
def clerk(db):
    return client_for(person("clerk", group="Finance"))


@pytest.fixture
def task(clerk, invoice):
    flows.publish(APPROVAL)
    instance = flows.start("Approval", invoice)
    advance()
    return instance.tasks.get()


def fields_of(shown):
    return {field["name"]: field for field in shown["form"]["fields"]}


def test_a_person_needs_no_permission_for_their_own_task(clerk, task, invoice):
    (listed,) = clerk.read("tasks/")["results"]
    assert (listed["id"], listed["group"], listed["assignee"]) == (task.pk, "Finance", None)
    assert listed["record"]["name"] is None

    shown = clerk.read(f"tasks/{task.pk}/")
    fields = fields_of(shown)
    assert shown["form"]["actions"] == ["approve", "reject"]
    assert {name: (field["value"], field["display"], field["editable"]) for name, field in fields.items()} == {
        "number": ("A-1", None, False),
        "total": ("100.00", None, True),
        "status": ("draft", "Draft", False),
        "customer": (invoice.customer_id, "Acme", False),
        "customer.creditLimit": (None, None, False),
        "sentAt": (None, None, False),
        "due_date": (None, None, True),
    }
    assert {"value": "sent", "label": "Sent to customer"} in fields["status"]["choices"]

    values = {"total": "99.95", "due_date": "2030-01-31"}
    done = clerk.send(f"tasks/{task.pk}/complete/", {"action": "approve", "values": values})
    assert (done["state"], done["completed_by"], done["action"]) == ("completed", "clerk", "approve")
    stored = fresh(invoice)
    assert (stored.status, str(stored.total), str(stored.due_date)) == ("approved", "99.95", "2030-01-31")
    assert clerk.ids("tasks/") == set()
    assert clerk.ids("tasks/", state="completed") == {task.pk}
    assert clerk.send(f"tasks/{task.pk}/complete/", {"action": "reject"}, 409)["code"] == Code.WRONG_STATE


def test_a_closed_task_no_longer_shows_the_record(clerk, task):
    clerk.send(f"tasks/{task.pk}/complete/", {"action": "reject"})
    assert fields_of(clerk.read(f"tasks/{task.pk}/")) == {}


@pytest.mark.parametrize("atomic_requests", [False, True])
def test_a_gate_refuses_in_its_own_words(clerk, task, invoice, atomic_requests, monkeypatch):
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", atomic_requests)
    refusal = clerk.send(f"tasks/{task.pk}/complete/", {"action": "approve", "values": {"total": 0}}, 409)

    assert (refusal["code"], refusal["retryable"]) == (Code.GATE_REFUSED, False)
    assert refusal["message"] == "An invoice needs a total before it is approved."
    assert (fresh(task).state, fresh(invoice).total) == ("open", 100)


@pytest.mark.parametrize(
    "values", [{"total": "much"}, {"total": [1]}, {"due_date": 5}, {"total": None}, {"status": "paid"}], ids=str
)
def test_bad_values_name_their_field(clerk, task, values):
    refusal = clerk.send(f"tasks/{task.pk}/complete/", {"action": "approve", "values": values}, 400)
    assert (refusal["code"], [problem["field"] for problem in refusal["details"]]) == (Code.INVALID_INPUT, [*values])
    assert fresh(task).state == "open"


def test_a_json_number_is_a_decimal_as_it_was_typed(clerk, task, invoice):
    clerk.send(f"tasks/{task.pk}/complete/", {"action": "approve", "values": {"total": 99.95}})
    assert str(fresh(invoice).total) == "99.95"


@pytest.mark.parametrize("values", [{"reminders": 1.5}, {"reminders": True}, {"note": ["a"]}], ids=str)
def test_a_value_of_another_type_is_not_bent_to_fit(clerk, invoice, values):
    flows.publish(APPROVAL.replace("editable: [", "editable: [reminders, note, "))
    instance = flows.start("Approval", invoice)
    advance()
    clerk.send(f"tasks/{instance.tasks.get().pk}/complete/", {"action": "approve", "values": values}, 400)


def test_a_claim_takes_the_task_from_the_other_inboxes(clerk, task):
    colleague = client_for(person("colleague", group="Finance"))
    assert clerk.send(f"tasks/{task.pk}/claim/")["claimed_by"] == "clerk"
    assert (clerk.ids("tasks/"), colleague.ids("tasks/")) == ({task.pk}, set())
    for verb in ("claim", "release", "complete"):
        assert colleague.send(f"tasks/{task.pk}/{verb}/", status=409)["code"] == Code.WRONG_STATE

    assert clerk.send(f"tasks/{task.pk}/release/")["claimed_by"] is None
    assert colleague.ids("tasks/") == {task.pk}


def test_a_stranger_finds_no_task(task):
    stranger = client_for(person("stranger", "view_invoice", group="Sales"))
    assert stranger.ids("tasks/", state="any") == set()
    stranger.read("tasks/", 403, everyone="true")
    stranger.read(f"tasks/{task.pk}/", 404)
    for verb in ("claim", "release", "complete"):
        stranger.send(f"tasks/{task.pk}/{verb}/", status=404)


def test_an_onlooker_sees_only_the_fields_of_models_that_they_may_view(task):
    onlooker = client_for(person("onlooker", "view_usertask", "view_invoice"))
    assert (onlooker.ids("tasks/"), onlooker.ids("tasks/", everyone="true")) == (set(), {task.pk})
    assert set(fields_of(onlooker.read(f"tasks/{task.pk}/"))) == {"number", "total", "status", "sentAt", "due_date"}
    assert onlooker.send(f"tasks/{task.pk}/complete/", {"action": "approve"}, 403)["code"] == Code.NOT_PERMITTED
    assert fields_of(client_for(person("blind", "view_usertask")).read(f"tasks/{task.pk}/")) == {}


def test_the_form_of_a_deleted_record_has_its_last_values(api, invoice):
    Group.objects.create(name="Audit")
    forms = "{name: Last, forEntity: Invoice, fields: [number], actions: [ok]}"
    publish("look userTask: assignee: Audit, form: Last", head="trigger: {onDelete: Invoice}", forms=forms)
    invoice.delete()
    advance()
    (pk,) = api.ids("tasks/")
    assert [field["value"] for field in api.read(f"tasks/{pk}/")["form"]["fields"]] == [invoice.number]
