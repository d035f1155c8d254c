import pytest
from django.contrib.auth.models import Group
from django.core.management import call_command

import flows
from errorcodes import EngineError
from flows.models import Incident, ProcessInstance, UserTask
from flows.testing import advance
from tests.setups.staff.models import Employee, Request, Trip
from tests.support import fresh, publish

pytestmark = pytest.mark.django_db


@pytest.fixture
def approver():
    Group.objects.create(name="managers")
    publish(
        "check userTask: assignee: {path: approver, fallback: managers}",
        "grant: setField: status, value: granted",
        head="trigger: {onCreate: Request}",
    )
    return Employee.objects.create(email="approver@shop.example")


def states():
    return dict(ProcessInstance.objects.values_list("process", "state"))


def test_the_site_passes_its_checks_and_needs_no_migration():
    call_command("check")
    call_command("makemigrations", "flows", check=True, dry_run=True)


def test_only_the_assignee_claims_and_completes_a_task(approver):
    request, stranger = Request.objects.create(approver=approver), Employee.objects.create(email="other@shop.example")
    advance()
    task = UserTask.objects.inbox(approver).get()
    assert not UserTask.objects.inbox(stranger).exists()
    with pytest.raises(EngineError, match="not assigned to you"):
        flows.complete_task(task, stranger)
    flows.claim_task(task, approver)
    flows.release_task(task, approver)
    flows.claim_task(task, approver)
    flows.complete_task(task, approver)
    assert (fresh(request).status, fresh(task).completed_by, states()) == ("granted", approver, {"Flow": "completed"})
    assert task.instance.history.get(kind="completed").actor == "approver@shop.example"


def test_a_deleted_assignee_leaves_the_task_open(approver):
    Request.objects.create(approver=approver)
    advance()
    approver.delete()
    assert (UserTask.objects.open().get().assignee, states()) == (None, {"Flow": "running"})


def test_parent_and_child_each_run_their_own_process():
    publish("grant: setField: status, value: granted", name="Requests", head="trigger: {onCreate: Request}")
    publish("book: setField: booking, value: booked", name="Trips", head="trigger: {onCreate: Trip}")
    stale = Trip.objects.create()
    advance()
    stale.save()
    assert (fresh(stale).status, fresh(stale).booking) == ("granted", "booked")
    assert sorted(ProcessInstance.objects.for_record(stale).values_list("process", "state")) == [
        ("Requests", "completed"),
        ("Trips", "completed"),
    ]
    assert ProcessInstance.objects.for_record(Request.objects.create()).get().process == "Requests"


def test_the_childs_flow_writes_the_parents_status_as_the_parents_flow_would():
    publish("rest wait: after: P1D", name="Requests", head="trigger: {onCreate: Request}\nabortOn: {status: [void]}")
    publish("drop: setField: status, value: void", name="Trips", head="record: Trip")
    trip = Trip.objects.create()
    advance()
    flows.start("Trips", trip)
    advance()
    assert states() == {"Requests": "cancelled", "Trips": "completed"}


def test_the_childs_flow_passes_the_parents_gates():
    @flows.gate(Request, status="granted")
    def never(request):
        raise EngineError("Not this year.")

    publish("grant: setField: status, value: granted", name="Trips", head="trigger: {onCreate: Trip}")
    trip = Trip.objects.create()
    advance()
    assert (fresh(trip).status, states()) == ("new", {"Trips": "stalled"})
    assert "Not this year." in Incident.objects.get().message


def test_a_delegates_save_of_the_child_writes_only_what_it_changed(delegate):
    def book(step):
        Request.objects.update(status="edited", approver=Employee.objects.create(email="approver@shop.example"))
        step.record.booking = "booked"
        step.record.save()

    delegate("book", book)
    publish("book: delegate: book", head="trigger: {onCreate: Trip}")
    trip = Trip.objects.create()
    advance()
    assert (fresh(trip).status, fresh(trip).booking, fresh(trip).approver) == (
        "edited",
        "booked",
        Employee.objects.get(),
    )


@pytest.mark.parametrize("through", [Request, Trip])
def test_deleting_either_half_cancels_both_processes(through):
    for model in ("Request", "Trip"):
        publish("rest wait: after: P1D", name=model, head=f"trigger: {{onCreate: {model}}}")
    Trip.objects.create()
    advance()
    through.objects.get().delete()
    assert states() == {"Request": "cancelled", "Trip": "cancelled"}


@pytest.mark.parametrize("through", [Request, Trip])
def test_the_childs_process_refuses_a_delete_through_either_half(through):
    publish("rest wait: after: P1D", head="trigger: {onCreate: Trip}\nwhenDeleted: refuse")
    Trip.objects.create()
    with pytest.raises(EngineError, match="cannot be deleted"):
        through.objects.get().delete()
    assert (Trip.objects.count(), states()) == (1, {"Flow": "running"})
