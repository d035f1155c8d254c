"""User tasks."""

from datetime import timedelta

import pytest
from django.contrib.auth.models import Group, User
from django.utils import timezone

import errorcodes
import flows
from errorcodes import Code
from flows.models import Incident, UserTask
from flows.testing import advance, assert_path
from flows.worker import sweep
from tests.shop.models import Customer, Invoice
from tests.support import fresh, publish

pytestmark = pytest.mark.django_db

FORM = (
    "{name: Review, forEntity: Invoice, fields: [number, total, dueDate], editable: [total, dueDate],"
    " actions: [approve, reject]}"
)
APPROVAL = (
    "review userTask: assignee: Finance, form: Review",
    "check decision: if: \"action == 'approve'\", then: note, else: reject",
    "note: setField: note, value: reviewed",
    "approve: setField: status, value: approved, next: end",
    "reject: setField: status, value: rejected",
)


@pytest.fixture
def clerk():
    user = User.objects.create(username="clerk")
    user.groups.add(Group.objects.create(name="Finance"))
    return user


@pytest.fixture
def colleague(clerk):
    user = User.objects.create(username="colleague")
    user.groups.set(clerk.groups.all())
    return user


def open_task(invoice, *steps, **options):
    publish(*steps, **options)
    flows.start("Flow", invoice)
    advance()
    return UserTask.objects.open().get()


def code_of(operation, *args, **kwargs):
    with pytest.raises(errorcodes.EngineError) as refusal:
        operation(*args, **kwargs)
    return refusal.value.code


def test_completing_stores_the_edits_and_runs_what_follows_in_the_same_call(invoice, clerk):
    task = open_task(invoice, *APPROVAL, forms=FORM)
    assert task.instance.activity == "waiting"
    flows.complete_task(task, clerk, "approve", {"total": "7.50", "dueDate": "2030-01-02"})
    stored = fresh(invoice)
    assert (stored.status, str(stored.total), str(stored.due_date)) == ("approved", "7.50", "2030-01-02")
    assert (fresh(task).state, fresh(task).completed_by, fresh(task.instance).state) == (
        "completed",
        clerk,
        "completed",
    )
    assert code_of(flows.complete_task, task, clerk, "reject") == Code.WRONG_STATE


def test_a_gates_refusal_reaches_the_person_and_nothing_is_stored(invoice, clerk):
    task = open_task(invoice, *APPROVAL, forms=FORM)
    with pytest.raises(errorcodes.EngineError, match=r"^An invoice needs a total") as refusal:
        flows.complete_task(task, clerk, "approve", {"total": 0})
    assert (refusal.value.code, refusal.value.http_status) == (Code.GATE_REFUSED, 409)
    assert (fresh(task).state, fresh(invoice).total, fresh(invoice).note) == ("open", 100, "")
    assert not Incident.objects.exists()


@pytest.mark.parametrize(
    ("action", "values"),
    [(None, {}), ("shred", {}), ("approve", {"number": "x"}), ("approve", {"total": "x"}), ("approve", {"dueDate": 5})],
)
def test_a_wrong_action_or_value_is_refused(invoice, clerk, action, values):
    task = open_task(invoice, *APPROVAL, forms=FORM)
    assert code_of(flows.complete_task, task, clerk, action, values) == Code.INVALID_INPUT


def test_a_task_is_for_its_group_and_a_claim_for_its_holder(invoice, clerk, colleague):
    task = open_task(invoice, *APPROVAL, forms=FORM)
    assert code_of(flows.complete_task, task, User.objects.create(username="stranger"), "reject") == Code.NOT_PERMITTED
    flows.claim_task(task, clerk)
    assert (list(UserTask.objects.inbox(clerk)), list(UserTask.objects.inbox(colleague))) == ([task], [])
    assert code_of(flows.complete_task, task, colleague, "reject") == Code.WRONG_STATE
    assert code_of(flows.release_task, task, colleague) == Code.WRONG_STATE
    flows.release_task(task, clerk)
    flows.complete_task(task, colleague, "reject")
    assert fresh(invoice).status == "rejected"


@pytest.mark.parametrize("manager", ["active", "inactive", "none"])
def test_a_path_assigns_a_person_and_falls_back_to_a_group(invoice, clerk, manager):
    boss = User.objects.create(username="manager", is_active=manager == "active")
    Customer.objects.update(manager=None if manager == "none" else boss)
    task = open_task(invoice, "review userTask: assignee: {path: customer.manager, fallback: Finance}")
    assert (task.assignee, task.group) == ((boss, None) if manager == "active" else (None, clerk.groups.get()))


def test_a_missing_group_is_an_incident(invoice):
    publish("review userTask: assignee: Nobody")
    flows.start("Flow", invoice)
    advance()
    assert "no group named 'Nobody'" in Incident.objects.open().get().message


def deactivate(user):
    User.objects.filter(pk=user.pk).update(is_active=False)


def after_a_sweep():
    sweep.run()
    advance()


@pytest.mark.parametrize("leave", [deactivate, User.delete])
def test_the_task_of_someone_who_has_left_goes_to_the_fallback_and_keeps_its_timer(invoice, clerk, leave):
    boss = User.objects.create(username="manager")
    Customer.objects.update(manager=boss)
    review = "review userTask: assignee: {path: customer.manager, fallback: Finance}, timeout: {after: P2D, then: end}"
    task = open_task(invoice, review)
    advance(timedelta(days=1))
    after_a_sweep()
    assert list(UserTask.objects.inbox(boss)) == [task]
    leave(boss)
    after_a_sweep()
    after_a_sweep()
    assert list(UserTask.objects.inbox(clerk)) == [task]
    assert task.instance.history.filter(message__contains="assigned anew").count() == 1
    advance(timedelta(days=1, seconds=1))
    assert task.instance.history.filter(kind="timed_out").exists()


@pytest.mark.parametrize("leave", [deactivate, User.delete, lambda user: user.groups.clear()])
def test_the_claim_of_someone_who_has_left_is_released(invoice, clerk, colleague, leave):
    task = flows.claim_task(open_task(invoice, "review userTask: assignee: Finance"), clerk)
    after_a_sweep()
    assert fresh(task).claimed_by == clerk
    leave(clerk)
    after_a_sweep()
    assert flows.complete_task(task, colleague).state == "completed"


def test_a_superuser_keeps_a_claim_without_being_in_the_group(invoice, clerk):
    admin = User.objects.create(username="admin", is_superuser=True)
    task = flows.claim_task(open_task(invoice, "review userTask: assignee: Finance"), admin)
    after_a_sweep()
    assert fresh(task).claimed_by == admin


def test_a_task_whose_group_is_deleted_is_an_incident_until_there_is_one_again(invoice, clerk):
    task = open_task(invoice, "review userTask: assignee: Finance")
    Group.objects.all().delete()
    after_a_sweep()
    after_a_sweep()
    incident = Incident.objects.get()
    assert "no group named 'Finance'" in incident.message
    clerk.groups.add(Group.objects.create(name="Finance"))
    flows.retry(incident)
    advance()
    flows.complete_task(UserTask.objects.inbox(clerk).get(pk=task.pk), clerk)
    assert fresh(task.instance).state == "completed"


@pytest.mark.parametrize(("rule", "is_closed"), [("", True), (", separateFrom: []", False)])
def test_whoever_prepared_may_not_approve(invoice, clerk, rule, is_closed):
    steps = ("prepare userTask: assignee: Finance", APPROVAL[0] + rule, *APPROVAL[1:])
    flows.complete_task(open_task(invoice, *steps, forms=FORM), clerk)
    review = UserTask.objects.open().get()
    if is_closed:
        assert code_of(flows.complete_task, review, clerk, "approve") == Code.NOT_PERMITTED
    else:
        assert flows.complete_task(review, clerk, "approve").state == "completed"


def test_a_timeout_reminds_and_leaves_the_one_task_open(invoice, clerk, delegate):
    reminders = delegate("remind")
    steps = (
        "review userTask: assignee: Finance, timeout: {after: P1D, then: remind}, next: end",
        "remind: next: review",
    )
    task = open_task(invoice, *steps)
    advance(timedelta(days=3, minutes=1))
    assert (len(reminders), list(UserTask.objects.all())) == (3, [task])
    flows.complete_task(task, clerk)
    advance(timedelta(days=3))
    assert (len(reminders), fresh(task.instance).state) == (3, "completed")


EXPIRING = (
    "review userTask: assignee: Finance, expire: {until: dueDate, then: lapse}, next: end",
    "lapse: setField: status, value: void",
)


def test_a_task_expires_after_its_last_valid_day(invoice, clerk):
    task = open_task(invoice, *EXPIRING)
    advance(timedelta(days=3))
    invoice.due_date = timezone.localdate() + timedelta(days=5)
    invoice.save()
    advance(timedelta(days=2))
    assert fresh(task).state == "open"
    advance(timedelta(days=1, hours=1))
    assert (fresh(task).state, fresh(invoice).status) == ("withdrawn", "void")
    assert_path(task.instance, "review", "lapse")


def test_a_task_past_its_expiry_cannot_be_completed_while_the_worker_is_late(invoice, clerk):
    task = open_task(invoice, *EXPIRING)
    Invoice.objects.update(due_date=timezone.localdate() - timedelta(days=1))
    assert code_of(flows.complete_task, task, clerk) == Code.WRONG_STATE


def test_a_task_of_a_record_voided_in_bulk_is_withdrawn(invoice, clerk):
    task = open_task(invoice, *APPROVAL, forms=FORM, head="record: Invoice\nabortOn: {status: [void]}")
    Invoice.objects.update(status="void")
    assert code_of(flows.complete_task, task, clerk, "approve") == Code.WRONG_STATE
    assert (fresh(task).state, fresh(task.instance).state, fresh(invoice).status) == ("withdrawn", "cancelled", "void")


def test_a_late_reminder_does_not_open_a_completed_task_again(invoice, clerk, delegate):
    delegate("remind", lambda step: 1 / (step.attempt > 1))
    paid = delegate("pay")
    review = "review userTask: assignee: Finance, timeout: {after: P1D, then: remind}"
    task = open_task(invoice, review, "pay: next: end", "remind: next: review")
    advance(timedelta(days=1, seconds=1))
    flows.complete_task(task, clerk)
    advance(timedelta(minutes=1))
    assert (UserTask.objects.count(), len(paid), fresh(task.instance).state) == (1, 1, "completed")


def test_an_assignee_who_is_ruled_out_gives_way_to_the_fallback(invoice, clerk, colleague):
    Customer.objects.update(manager=clerk)
    second = "second userTask: assignee: {path: customer.manager, fallback: Finance}, separateFrom: [first]"
    flows.complete_task(open_task(invoice, "first userTask: assignee: Finance", second), clerk)
    assert UserTask.objects.inbox(colleague).get().step == "second"


def test_rerunning_a_failed_reminder_does_not_open_the_task_again(invoice, clerk, delegate):
    delegate("remind", lambda step: 1 / (step.attempt > 1))
    review = "review userTask: assignee: Finance, timeout: {after: P1D, then: remind}, next: end"
    task = open_task(invoice, review, "remind: delegate: remind, onError: end, next: review")
    advance(timedelta(days=2))
    flows.complete_task(task, clerk)
    flows.rerun(task.instance)
    advance()
    assert (UserTask.objects.count(), fresh(task.instance).state) == (1, "completed")
