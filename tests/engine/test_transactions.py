"""Each call has a transaction of its own, here on the ordinary connection that `flows.testing` uses."""

import random
import time
from datetime import timedelta

import pytest
from django.core import mail
from django.db import connection, transaction

import flows
from errorcodes import Code, EngineError
from flows.db import clock
from flows.models import Breaker, Incident, ProcessInstance
from flows.testing import advance
from tests.shop.models import Customer, Invoice, LedgerEntry
from tests.support import elsewhere, fresh, postgres_only, publish

pytestmark = [postgres_only, pytest.mark.django_db(transaction=True)]


def ask(query):
    with connection.cursor() as cursor:
        cursor.execute(query)
        return cursor.fetchone()[0]


def committed():
    return elsewhere(lambda: list(LedgerEntry.objects.order_by("pk").values_list("name", flat=True)))


def start(*names):
    return [flows.start(name, Invoice.objects.create(number=str(n))) for n, name in enumerate(names)]


def fail(step):
    raise flows.PermanentError("No.")


def swallow_a_database_error(step):
    with pytest.raises(Exception, match="division by zero"):
        ask("SELECT 1 / 0")


#: What a call does after its write, and whether that write then commits.
ENDINGS = {
    "returns": (lambda step: None, True),
    "updates": (lambda step: step.update(reference="R"), True),
    "has a callback": (lambda step: transaction.on_commit(lambda: None), True),
    "raises": (fail, False),
    "breaks a foreign key": (lambda step: LedgerEntry.objects.create(customer_id=-1), False),
    "marks a rollback": (lambda step: transaction.set_rollback(True), False),
    "swallows an error": (swallow_a_database_error, False),
    "is cancelled": (lambda step: elsewhere(lambda: flows.cancel(step.instance)), False),
}


@pytest.mark.parametrize("seed", range(3))
def test_each_call_is_committed_or_undone_whole_before_the_next_begins(delegate, seed):
    plan, seen = random.Random(seed).sample([*ENDINGS, "returns", "updates"] * 2, 20), {}

    def work(step):
        seen[step.record.number] = committed()
        LedgerEntry.objects.create(name=step.record.number)
        ENDINGS[plan[int(step.record.number)]][0](step)

    delegate("work", work)
    publish("work:")
    instances = start(*["Flow"] * len(plan))
    advance()
    kept = [str(n) for n, ending in enumerate(plan) if ENDINGS[ending][1]]
    assert committed() == kept
    assert seen == {str(n): [name for name in kept if int(name) < n] for n in range(len(plan))}
    assert [str(n) for n, instance in enumerate(instances) if fresh(instance).state == "completed"] == kept
    assert not connection.in_atomic_block


def test_a_commit_callback_runs_once_between_the_calls_and_in_no_transaction(delegate):
    events = []

    def work(step):
        events.append("call")
        LedgerEntry.objects.create(name=step.record.number)
        if step.record.number == "1":
            transaction.on_commit(lambda: events.append((committed(), ask("SELECT now() = statement_timestamp()"))))

    delegate("work", work)
    publish("work:")
    start(*["Flow"] * 4)
    advance()
    assert events == ["call", "call", (["0", "1"], True), "call", "call"]


def test_each_call_has_its_own_bounds_and_one_that_is_not_atomic_has_no_transaction(delegate):
    seen = {}

    def look(step):
        seen[step.instance.pk] = (
            connection.in_atomic_block,
            ask("SHOW statement_timeout"),
            ask("SHOW work_mem") == "77kB",
        )
        if connection.in_atomic_block:
            ask("SELECT set_config('work_mem', '77kB', true)")

    delegate("look", look)
    delegate("outside", look, atomic=False)
    publish("look: delegate: look, timeLimit: PT8S", name="Short")
    publish("look: delegate: look, timeLimit: PT18S", name="Long")
    publish("outside: delegate: outside, timeLimit: PT18S", name="Outside")
    start("Short", "Short", "Long", "Long", "Outside", "Long")
    advance()
    short, long = (True, "10s", False), (True, "20s", False)
    assert [seen[pk] for pk in sorted(seen)] == [short, short, long, long, (False, "0", False), long]


def test_a_breaker_that_opens_between_two_calls_holds_the_second_for_good(delegate):
    def work(step):
        if step.record.number == "0":
            elsewhere(lambda: Breaker.objects.create(name="partner", opened=clock.now(), probe_due=clock.now() + 60))

    calls = delegate("work", work)
    delegate("fail", fail)
    publish("work: delegate: work, breaker: partner")
    publish("fail:", name="Fail")
    _, second, _ = start("Flow", "Flow", "Fail")
    advance()
    assert (len(calls), second.tokens.get().state) == (1, "held")


def test_a_send_after_a_call_is_reported_for_good(delegate):
    delegate("work")
    delegate("fail", fail)
    publish("work:", name="Call")
    publish("fail:", name="Fail")
    publish("send: notify: {to: accounts@acme.example, subject: Hello, body: Hello}", name="Send")
    start("Call", "Send", "Fail")
    advance()
    assert len(mail.outbox) == 1
    assert [instance.state for instance in ProcessInstance.objects.order_by("pk")] == ["completed"] * 2 + ["stalled"]


def test_what_a_call_wrote_is_still_known_as_stored_when_the_next_is_undone(delegate):
    calls = delegate("work", lambda step: fail(step) if step.record.number == "1" else step.update(status="issued"))
    publish("work:")
    start("Flow", "Flow")
    advance()
    record = calls[0].record
    Invoice.objects.filter(pk=record.pk).update(status="paid")
    record.save()
    assert fresh(record).status == "paid"


def test_a_failure_at_the_commit_has_its_code_and_a_report_keeps_any_text(delegate):
    text = "it's \\'; COMMIT; -- $$ é %s \N{SNOWMAN}"

    def work(step):
        step.vars["said"] = text
        LedgerEntry.objects.create(customer_id=-1 if step.record.number == "0" else Customer.objects.create().pk)

    delegate("work", work)
    publish("work: delegate: work, onError: end", head="record: Invoice\nvars: [{name: said}]")
    _, second = start("Flow", "Flow")
    advance()
    assert Incident.objects.get().code == Code.FOREIGN_KEY
    assert fresh(second).vars == {"said": text}


@pytest.mark.parametrize("options", ["", "breaker: partner"])
def test_a_delegate_makes_the_first_query_of_its_transaction(delegate, options):
    def work(step):
        with connection.cursor() as cursor:
            cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")

    calls = delegate("work", work)
    publish(f"work: delegate: work, {options}")
    start(*["Flow"] * 3)
    advance()
    assert (len(calls), ProcessInstance.objects.live().count()) == (3, 0)


def test_a_refused_status_leaves_the_delegate_its_transaction_and_no_lock(delegate):
    def work(step):
        with pytest.raises(Exception, match="too long"):
            step.update(status="x" * 20)
        with pytest.raises(EngineError, match="needs a total"):
            step.update(status="approved")
        elsewhere(transaction.atomic()(lambda: list(Invoice.objects.select_for_update(nowait=True))))
        step.update(status="rejected")

    delegate("work", work)
    publish("work:")
    start("Flow")
    advance()
    assert Invoice.objects.get().status == "rejected"


def test_a_failing_step_is_blamed_on_a_server_that_rounds_its_floats():
    flows.gate(Invoice, status="issued")(lambda invoice: ask("SELECT 1 / 0"))
    publish("issue: setField: status, value: issued")
    start("Flow")
    ask("SELECT set_config('extra_float_digits', '0', false)")
    try:
        advance(timedelta(seconds=1))
    finally:
        connection.close()
    assert "division by zero" in Incident.objects.get().message


def test_a_wait_is_not_counted_from_too_early_when_the_clocks_reading_was_slow():
    def reply_late(execute, *query):
        result = execute(*query)
        time.sleep(0.05)
        return result

    with connection.execute_wrapper(reply_late):
        clock.read()
    true_time = float(ask("SELECT extract(epoch FROM clock_timestamp())"))
    counted_from = clock.now(never_behind=True)
    clock.read()
    assert counted_from >= true_time
