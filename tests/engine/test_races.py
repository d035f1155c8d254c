"""Real connections, at once."""

import threading
from datetime import timedelta

import pytest
from django.contrib.auth.models import Group, User
from django.db import transaction
from django.utils import timezone

import flows
from errorcodes import Code
from flows.models import HistoryEntry, Incident, ProcessInstance, Token, UserTask
from flows.testing import advance
from tests.engine.test_saves import DELETES, set_status
from tests.shop.models import Invoice, LedgerEntry, Payment
from tests.support import elsewhere, fresh, postgres_only, publish, race, raises, wait_until

pytestmark = [postgres_only, pytest.mark.django_db(transaction=True)]

ROUNDS = 12


def settle():
    """Run what the race put off for a moment."""
    advance(timedelta(seconds=5))


@pytest.fixture
def people():
    group = Group.objects.create(name="Finance")
    users = [User.objects.create(username=f"clerk{n}") for n in range(2)]
    group.user_set.set(users)
    return users


def new_tasks():
    instance = flows.start("Flow", Invoice.objects.create())
    advance()
    return list(instance.tasks.order_by("step"))


def completing(task, user):
    return lambda: flows.complete_task(task, user)


def test_two_branches_that_end_together_join_once(people, delegate):
    calls = delegate("after")
    tasks = (f"{name} userTask: assignee: Finance" for name in "ab")
    publish("fork parallel: branches: [a, b], next: after", *tasks, "after:")
    for _ in range(ROUNDS):
        assert all(isinstance(result, UserTask) for result in race(*map(completing, new_tasks(), people)))
    advance()
    assert len(calls) == len({step.instance.pk for step in calls}) == ROUNDS


def test_two_calls_that_end_together_join_once(delegate):
    together = threading.Barrier(2, timeout=10)
    began = delegate("work", lambda step: together.wait())
    calls = delegate("after")
    publish("fork parallel: branches: [a, b], next: after", "a: delegate: work", "b: delegate: work", "after:")
    flows.start("Flow", Invoice.objects.create())
    assert race(advance, lambda: [wait_until(lambda: began), advance()][1]) == [None, None]
    settle()
    assert (len(began), len(calls), ProcessInstance.objects.get().state) == (2, 1, "completed")


def test_two_people_cannot_both_complete_a_task(people):
    publish("review userTask: assignee: Finance")
    for _ in range(ROUNDS):
        (task,) = new_tasks()
        results = race(*(completing(task, user) for user in people))
        assert sorted(getattr(result, "code", 0) for result in results) == [0, Code.WRONG_STATE]
    assert HistoryEntry.objects.filter(kind="completed").count() == ROUNDS


def test_a_completion_and_its_expiry_have_one_winner(people):
    publish("review userTask: assignee: Finance, expire: {until: sentAt, then: late}, next: end", "late end")
    for lead in range(ROUNDS):
        (task,) = new_tasks()
        Invoice.objects.update(sent_at=timezone.now() + timedelta(milliseconds=6 * lead))
        Token.objects.update(due=0)
        result, _ = race(completing(task, people[0]), advance)
        advance(timedelta(days=2))
        kinds = [entry.kind for entry in task.instance.history.filter(step="review")]
        outcome = (getattr(result, "code", None), fresh(task).state, kinds)
        assert outcome in [(None, "completed", ["completed"]), (Code.WRONG_STATE, "withdrawn", ["expired"])]


def test_an_event_that_comes_as_its_wait_is_armed_is_not_lost():
    publish("paid wait: onCreate: Payment, via: invoice")
    for _ in range(ROUNDS):
        invoice = Invoice.objects.create()
        flows.start("Flow", invoice)
        payment, _ = race(lambda invoice=invoice: Payment.objects.create(invoice=invoice), advance)
        assert isinstance(payment, Payment)
    settle()
    assert ProcessInstance.objects.filter(state="completed").count() == ROUNDS


def test_twenty_saves_of_one_row_start_one_instance(invoice):
    publish("rest wait: after: P1D", head="trigger: {onUpdate: Invoice}")
    publish("rest wait: after: P1D", name="Again", head="trigger: {onUpdate: Invoice, repeat: true}")
    assert race(*(fresh(invoice).save for _ in range(20))) == [None] * 20
    assert sorted(ProcessInstance.objects.values_list("process", flat=True)) == ["Again", "Flow"]


def test_one_idempotency_key_starts_once(invoice):
    publish("rest wait: after: P1D")
    results = race(*[lambda: flows.start("Flow", invoice, idempotency_key="k")] * 6)
    assert set(results) == {ProcessInstance.objects.get()}


def test_publishers_take_turns():
    publish("first end")
    versions = race(*(lambda n=n: publish(f"step{n} end").version for n in range(4)))
    assert sorted(versions) == [2, 3, 4, 5]


ENDINGS = DELETES | {
    "save": lambda record: set_status(fresh(record), "void"),
    "update": lambda record: Invoice.objects.update(status="void"),
}


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("during", ["task", "retry", "attempt"])
def test_nothing_overwrites_a_record_that_is_voided_or_deleted(invoice, people, delegate, during, ending):
    def end():
        elsewhere(lambda: ENDINGS[ending](invoice))

    def work(step):
        LedgerEntry.objects.create()
        end()

    delegate("work", work if during == "attempt" else raises(OSError()))
    first = "first userTask: assignee: Finance" if during == "task" else "first: delegate: work"
    publish(first, "send: setField: status, value: sent", head="record: Invoice\nabortOn: {status: [void]}")
    instance = flows.start("Flow", invoice)
    advance()
    if during != "attempt":
        end()
    if during == "task":
        assert race(completing(UserTask.objects.get(), people[0]))[0].code == Code.WRONG_STATE
    advance(timedelta(hours=1))
    assert (fresh(instance).state, Token.objects.count(), Incident.objects.open().count()) == ("cancelled", 0, 0)
    assert list(Invoice.objects.values_list("status", flat=True)) == ([] if ending in DELETES else ["void"])
    # A bulk update tells nobody, so the attempt that it met still held its claim.
    assert LedgerEntry.objects.count() == (during == "attempt" and ending == "update")


def test_a_locked_record_is_put_off_and_its_neighbours_go_on(invoice, settings):
    publish("send: setField: status, value: sent")
    flows.start("Flow", invoice)
    neighbour = flows.start("Flow", Invoice.objects.create())
    with transaction.atomic():
        Invoice.objects.select_for_update().get(pk=invoice.pk)
        elsewhere(advance)
        assert (fresh(neighbour).state, fresh(invoice).status) == ("completed", "draft")
        settings.FLOWS = {"OVERDUE_AFTER": timedelta(0)}
        assert Token.objects.overdue().count() == 1
    settle()
    assert fresh(invoice).status == "sent"


def test_a_childs_insert_does_not_hide_its_parent(invoice):
    publish("send: setField: status, value: sent")
    flows.start("Flow", invoice)
    with transaction.atomic():
        Payment.objects.create(invoice=invoice)
        transaction.get_connection().check_constraints()
        elsewhere(advance)
        assert fresh(invoice).status == "sent"


@pytest.mark.parametrize("atomic", [True, False])
@pytest.mark.parametrize("voiding", ["save", "update"])
@pytest.mark.parametrize(
    "write", [lambda step: step.update(status="sent"), lambda step: set_status(step.record, "sent")]
)
def test_a_delegates_status_does_not_replace_a_void(invoice, delegate, atomic, voiding, write):
    delegate("work", lambda step: [elsewhere(lambda: ENDINGS[voiding](invoice)), write(step)], atomic=atomic)
    publish("work:", head="record: Invoice\nabortOn: {status: [void]}")
    instance = flows.start("Flow", invoice)
    advance()
    assert (fresh(invoice).status, fresh(instance).state) == ("void", "cancelled")


def test_saving_a_row_that_a_wait_listens_for_waits_for_no_lock(invoice):
    publish("paid wait: onCreate: Payment, via: invoice")
    instance = flows.start("Flow", invoice)
    advance()

    def pay():
        transaction.get_connection().cursor().execute("SET lock_timeout = 1000")
        Payment.objects.create(invoice=invoice)

    with transaction.atomic():
        Invoice.objects.update(note="held")
        ProcessInstance.objects.select_for_update(no_key=True).get()
        elsewhere(pay)
    advance()
    assert fresh(instance).state == "completed"


def test_two_deletes_of_one_row_start_one_instance():
    publish("noop:", head="trigger: {onDelete: Invoice}")
    for _ in range(ROUNDS):
        invoice = Invoice.objects.create()
        race(invoice.delete, fresh(invoice).delete)
    assert ProcessInstance.objects.count() == ROUNDS


def test_an_event_is_not_lost_to_a_migration_that_renames_its_wait(invoice):
    publish("old wait: onCreate: Payment, via: invoice")
    instance = flows.start("Flow", invoice)
    advance()
    publish("new wait: onCreate: Payment, via: invoice")
    with transaction.atomic():
        Payment.objects.create(invoice=invoice)
        elsewhere(lambda: flows.migrate(instance, steps={"old": "new"}))
    advance()
    assert fresh(instance).state == "completed"


@pytest.mark.parametrize("answer", [None, flows.BusinessError("Declined")])
def test_a_call_is_not_repeated_because_the_connection_died_while_it_idled(invoice, delegate, answer):
    def work(step):
        backend = transaction.get_connection().connection.info.backend_pid
        kill = "SELECT pg_terminate_backend(%s, 5000)"
        elsewhere(lambda: transaction.get_connection().cursor().execute(kill, [backend]) and None)
        if answer:
            raise answer

    calls = delegate("work", work, atomic=False)
    publish("work: delegate: work, catch: {Declined: end}")
    instance = flows.start("Flow", invoice)
    advance()
    assert (len(calls), fresh(instance).state) == (1, "completed")
