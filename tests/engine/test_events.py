"""No event goes missing: between branches, between flows, or while an instance is live."""

from datetime import timedelta

import pytest
from django.contrib.auth.models import Group, User
from django.core.management.sql import emit_post_migrate_signal
from django.utils import timezone

import flows
from flows.models import Listener, Message, ProcessInstance, UserTask
from flows.operations.maintenance import prune
from flows.testing import advance, assert_path, failing, path_of
from tests.shop.models import Invoice, Order, Payment, Stage
from tests.support import fresh, publish

pytestmark = pytest.mark.django_db

PAID = "paid wait: onCreate: Payment, via: invoice"
REVIEW = "review userTask: assignee: Finance"


@pytest.fixture(autouse=True)
def _finance():
    Group.objects.create(name="Finance")


def run(record, *steps, name="Flow", **options):
    publish(*steps, name=name, **options)
    instance = flows.start(name, record)
    advance()
    return instance


def save(row, **values):
    row = fresh(row)
    for name, value in values.items():
        setattr(row, name, value)
    row.save()


def complete_the_task(action=None):
    flows.complete_task(UserTask.objects.open().get(), User.objects.create(username="root", is_superuser=True), action)


@pytest.mark.parametrize("is_seen_by_a_worker", [True, False])
def test_an_early_event_belongs_to_its_branch(invoice, is_seen_by_a_worker):
    steps = (
        f"{REVIEW}, next: again",
        "again wait: onCreate: Payment, via: invoice",
        "rest wait: after: PT1H, next: paid",
    )
    instance = run(invoice, "both parallel: branches: [review, rest], next: end", *steps, PAID)
    Payment.objects.create(invoice=invoice)
    if is_seen_by_a_worker:
        advance()
    complete_the_task()
    advance(timedelta(hours=2))
    assert_path(instance, "review", "rest", "paid")


def test_an_early_event_belongs_to_a_side_path_too(invoice):
    review = f"{REVIEW}, timeout: {{after: PT1H, then: rest}}, next: end"
    instance = run(invoice, review, "rest wait: after: PT2H", PAID)
    advance(timedelta(hours=2))
    Payment.objects.create(invoice=invoice)
    complete_the_task()
    advance(timedelta(hours=2))
    assert fresh(instance).state == "completed"


def test_early_events_count_as_one_and_take_one_row(invoice):
    instance = run(invoice, "rest wait: after: PT1H", f"{PAID}, next: rest")
    for _ in range(3):
        Payment.objects.create(invoice=invoice)
    advance()
    assert Message.objects.count() == 1
    advance(timedelta(hours=5))
    assert_path(instance, "rest", "paid", "rest")


def test_a_second_event_is_for_the_waits_next_visit_however_late_the_worker(invoice):
    instance = run(invoice, PAID, "noop: next: paid")
    for _ in range(2):
        Payment.objects.create(invoice=invoice)
    advance()
    assert_path(instance, "paid", "noop", "paid", "noop")


def test_an_event_ends_every_path_that_waits_at_its_step(invoice):
    instance = run(invoice, f"{REVIEW}, timeout: {{after: PT1H, then: paid}}", PAID)
    advance(timedelta(hours=2))
    complete_the_task()
    Payment.objects.create(invoice=invoice)
    advance()
    assert_path(instance, "review", "paid", "paid")


def test_a_kept_event_follows_its_wait_through_two_migrations(invoice):
    instance = run(invoice, "rest wait: after: PT1H", PAID)
    Payment.objects.create(invoice=invoice)
    advance()
    for old, new in (("paid", "settled"), ("settled", "cleared")):
        publish("rest wait: after: PT1H", PAID.replace("paid", new))
        flows.migrate(instance, steps={old: new})
    advance(timedelta(hours=2))
    assert_path(instance, "rest", "cleared")


def test_events_end_with_their_instance_unless_it_can_run_again(invoice, settings):
    publish("noop: delegate: noop, onError: end", PAID)
    cancelled, rerun, pruned = (flows.start("Flow", invoice) for _ in range(3))
    Payment.objects.create(invoice=invoice)
    flows.cancel(cancelled)
    with failing("noop"):
        advance()
    flows.rerun(rerun)
    advance()
    assert (path_of(rerun), Message.objects.get().instance) == (["noop", "noop", "paid"], pruned)
    settings.FLOWS = {"KEEP": "PT0S"}
    assert (prune(), Message.objects.count()) == (3, 0)


@pytest.mark.parametrize(
    "wait", ['onUpdate: Invoice, when: "urgent == true"', "if: urgent", "onUpdate: Invoice", "until: sentAt"]
)
@pytest.mark.parametrize("write", ['a: set: {urgent: true, sentAt: "{now}"}', "a: delegate: hurry"])
def test_a_wait_hears_another_flows_write(invoice, delegate, wait, write):
    delegate("hurry", lambda step: step.update(urgent=True, sent_at=timezone.now()))
    instance = run(invoice, f"w wait: {wait}")
    assert fresh(instance).activity == "waiting"
    run(invoice, write, name="Other")
    assert fresh(instance).state == "completed"


def test_a_wait_hears_another_flows_write_to_a_row_that_points_at_its_record(invoice):
    payment = Payment.objects.create(invoice=invoice)
    instance = run(invoice, 'w wait: onUpdate: Payment, via: invoice, when: "amount > 0"')
    run(payment, "a: setField: amount, value: 5", name="Other", head="record: Payment")
    assert fresh(instance).state == "completed"


@pytest.mark.parametrize(("field", "state"), [("total", "completed"), ("reminders", "running")])
def test_a_wait_hears_its_own_flows_setter_only_on_a_field_that_it_reads(invoice, field, state):
    instance = run(invoice, f"a: setField: {field}, value: 5", 'w wait: onUpdate: Invoice, when: "total > 0"')
    assert fresh(instance).state == state


def test_a_condition_ends_its_wait_at_once_or_as_soon_as_it_holds(invoice):
    instance = run(invoice, 'now wait: if: "total == 100"', 'later wait: if: "total > 200"')
    save(invoice, total=150)
    advance()
    assert_path(instance, "now")
    save(invoice, total=250)
    advance()
    assert (path_of(instance), Message.objects.count()) == (["now", "later"], 0)


def test_a_condition_that_held_for_a_moment_ends_only_a_wait_that_had_begun(invoice):
    waiting = run(invoice, 'w wait: if: "status == issued"')
    coming = run(invoice, "rest wait: after: PT1H", 'w wait: if: "status == issued"', name="Coming")
    save(invoice, status="issued")
    save(invoice, status="sent")
    advance(timedelta(hours=2))
    assert (fresh(waiting).state, path_of(coming)) == ("completed", ["rest"])


def test_a_wait_for_a_condition_expires(invoice):
    instance = run(invoice, "w wait: if: urgent, expire: {after: PT1H, then: late}", "inTime end", "late end")
    advance(timedelta(hours=1))
    assert_path(instance, "w", "late")


@pytest.mark.parametrize("how", ["save", "flow", "delete", "update"])
def test_a_condition_hears_the_rows_that_it_reads_through_foreign_keys(how):
    order, other = Order.objects.create(), Order.objects.create()
    publish("w wait: if: \"invoice.order.note == 'go' || invoice.order == null\"", head="record: Payment")
    payments = [Payment.objects.create(invoice=Invoice.objects.create(order=each)) for each in (order, other)]
    instances = [flows.start("Flow", payment) for payment in payments]
    advance()
    if how == "save":
        save(order, note="go")
    elif how == "flow":
        run(order, "a: setField: note, value: go", name="Other", head="record: Order")
    elif how == "delete":
        order.delete()
    else:
        Order.objects.filter(pk=order.pk).update(note="go")
    advance(timedelta(days=how == "update"))
    assert [fresh(instance).state for instance in instances] == ["completed", "running"]


def test_a_timer_hears_a_date_that_it_reads_through_a_foreign_key(invoice):
    instance = run(Payment.objects.create(invoice=invoice), "w wait: until: invoice.sentAt", head="record: Payment")
    save(invoice, sent_at=timezone.now())
    advance()
    assert fresh(instance).state == "completed"


def test_migrate_adds_the_listeners_that_a_published_version_lacks(invoice):
    instance = run(Payment.objects.create(invoice=invoice), "w wait: until: invoice.sentAt", head="record: Payment")
    publish("noop:", head="record: Payment")
    Listener.objects.filter(model="shop.invoice").delete()
    emit_post_migrate_signal(0, False, "default")
    save(invoice, sent_at=timezone.now())
    advance()
    assert fresh(instance).state == "completed"


def test_a_condition_hears_a_status_that_is_a_row():
    order = Order.objects.create()
    instance = run(Invoice.objects.create(order=order), 'w wait: if: "order.stage == closed"')
    save(order, stage=Stage.objects.create(name="Closed"))
    advance()
    assert fresh(instance).state == "completed"


def test_a_condition_hears_the_vars_and_the_action_of_another_branch(invoice, delegate):
    delegate("score", lambda step: step.vars.update(score=7))
    instance = run(
        invoice,
        "all parallel: branches: [byVar, byAction, rest], next: end",
        'byVar wait: if: "score > 5 && total > 0"',
        'byAction wait: if: "action == done"',
        "rest wait: after: PT1H, next: score",
        "score: delegate: score, next: review",
        f"{REVIEW}, form: Review",
        head="record: Invoice\nvars: [{name: score}]",
        forms="{name: Review, forEntity: Invoice, fields: [number], actions: [done]}",
    )
    save(invoice, total=1)
    advance(timedelta(hours=1))
    assert_path(instance, "rest", "score", "byVar")
    complete_the_task()
    advance()
    assert fresh(instance).state == "completed"


def test_a_loop_whose_condition_always_holds_meets_the_step_limit(invoice, settings):
    settings.FLOWS = {"STEP_LIMIT": 20}
    assert fresh(run(invoice, "a: setField: urgent, value: true", "w wait: if: urgent, next: a")).state == "stalled"


class TestRepeat:
    @pytest.fixture
    def seen(self, delegate):
        """The totals that the process has handled."""
        calls = delegate("sync", lambda step: step.update(note="synced"))
        steps = ("sync:", "mark: setField: urgent, value: true", "rest wait: after: PT1H")
        publish(*steps, head='trigger: {onUpdate: Invoice, when: "total > 0", repeat: true}')
        return lambda: [step.record.total for step in calls]

    def test_the_last_of_three_quick_saves_is_handled(self, invoice, seen):
        for total in (1, 2, 3):
            save(invoice, total=total)
            advance()
        assert seen() == [1]
        advance(timedelta(days=1))
        assert (seen(), Message.objects.count()) == ([1, 3], 0)

    def test_the_flows_own_writes_do_not_count(self, invoice, seen, delegate):
        save(invoice, total=1)
        advance(timedelta(days=1))
        assert seen() == [1]
        delegate("again", lambda step: step.record.save())
        publish("again:", head="trigger: {onUpdate: Invoice, repeat: true}")
        save(invoice)
        advance()
        assert ProcessInstance.objects.count() == 2

    @pytest.mark.parametrize("meanwhile", ["when fails", "deleted", "switched off", "started by hand"])
    def test_it_starts_again_only_if_that_is_still_called_for(self, invoice, seen, meanwhile):
        for total in (1, 2):
            save(invoice, total=total)
            advance()
        {
            "when fails": lambda: save(invoice, total=0),
            "deleted": invoice.delete,
            "switched off": lambda: flows.switch("Flow", on=False),
            "started by hand": lambda: flows.start("Flow", invoice),
        }[meanwhile]()
        advance(timedelta(days=1))
        assert seen() == ([1, 2] if meanwhile == "started by hand" else [1])

    def test_a_cancelled_instance_passes_the_change_on(self, invoice, seen):
        for total in (1, 2):
            save(invoice, total=total)
            advance()
        flows.cancel(ProcessInstance.objects.get())
        advance()
        assert seen() == [1, 2]


def test_start_many_starts_each_record_once_under_one_key():
    publish("noop:")
    publish("noop:", name="Other")
    Invoice.objects.bulk_create(Invoice() for _ in range(3))

    def start(name="Flow", key="march"):
        return flows.start_many(name, Invoice.objects.all(), idempotency_key=key)

    assert (start(), start()) == (3, 0)
    advance()
    newer = Invoice.objects.create()
    assert (start(), start(key="april"), start("Other")) == (1, 4, 4)
    assert ProcessInstance.objects.for_record(newer).filter(process="Flow").count() == 2
