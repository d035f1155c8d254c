"""retry, onError, catch and timeLimit on a delegate."""

import asyncio
import logging
import time
from datetime import timedelta
from itertools import pairwise

import django
import pytest
from django.core.exceptions import ImproperlyConfigured
from django.db import IntegrityError, connection

import errorcodes
import flows
from errorcodes import Code
from flows.models import Incident, ProcessInstance
from flows.testing import advance, assert_path
from tests.shop.models import Invoice, LedgerEntry
from tests.support import fresh, publish, raises

pytestmark = pytest.mark.django_db

ROUTE = (
    "done: setField: status, value: sent, next: end",
    'why: set: {failureMessage: "{error}", failureCode: "{errorCode}", status: failed}',
)


def routed(invoice, keys=""):
    publish(f"work: delegate: work, onError: why, {keys}", *ROUTE)
    instance = flows.start("Flow", invoice)
    advance()
    return instance


@pytest.mark.parametrize(
    ("keys", "attempts", "state"),
    [
        ("", 3, "stalled"),
        ("retry: {count: 4, every: PT1M}", 5, "stalled"),
        ("onError: end", 1, "completed"),
        ("retry: {count: 4, every: PT1M}, onError: end", 5, "completed"),
    ],
)
def test_an_always_failing_call_gets_the_attempts_it_declares(invoice, delegate, keys, attempts, state):
    calls = delegate("work", raises(OSError("down")))
    publish(f"work: delegate: work, {keys}")
    instance = flows.start("Flow", invoice)
    advance(timedelta(hours=1))
    assert [step.attempt for step in calls] == list(range(1, attempts + 1))
    assert len({step.idempotency_key for step in calls}) == 1
    assert fresh(instance).state == state
    incident = Incident.objects.get()
    assert (incident.step, incident.message, incident.attempts) == ("work", "OSError: down", attempts)
    assert (incident.resolved_at is None) == (state == "stalled")
    assert 'File "' in incident.traceback
    failures = instance.history.filter(kind="failed")
    assert [(e.attempt, e.code, e.message) for e in failures] == [(n + 1, 0, "OSError: down") for n in range(attempts)]
    assert all(entry.duration >= 0 for entry in failures)


def test_a_retry_is_never_early_and_skips_add_up(invoice, delegate):
    calls = delegate("work", raises(OSError()))
    publish("work: delegate: work, retry: {count: 2, every: PT1H}")
    instance = flows.start("Flow", invoice)
    advance(timedelta(minutes=30))
    advance(timedelta(minutes=29))
    assert (len(calls), fresh(instance).state, fresh(instance).activity) == (1, "running", "retrying")
    advance(timedelta(minutes=1))
    assert len(calls) == 2


def test_backoff_grows_up_to_its_cap(invoice, delegate):
    delegate("work", raises(OSError()))
    publish("work: delegate: work, retry: {count: 4, every: PT1M, backoff: 3, maxEvery: PT10M}")
    instance = flows.start("Flow", invoice)
    advance(timedelta(days=1))
    times = [entry.at for entry in instance.history.filter(kind="failed")]
    assert [round((b - a).total_seconds() / 60) for a, b in pairwise(times)] == [1, 3, 9, 10]


def test_failed_attempts_writes_are_undone_and_the_routes_are_kept(invoice, delegate):
    def work(step):
        LedgerEntry.objects.create()
        step.update(reference="R1")
        raise errorcodes.EngineError("The partner said no.", code=22222)

    delegate("work", work)
    instance = routed(invoice)
    stored = fresh(invoice)
    assert (stored.status, stored.reference, stored.failure_code) == ("failed", "", 22222)
    assert stored.failure_message == "EngineError: The partner said no."
    assert not LedgerEntry.objects.exists()
    assert_path(instance, "work", "why")


def test_a_delegate_that_is_not_atomic_keeps_its_writes(invoice, delegate):
    delegate("work", lambda step: [LedgerEntry.objects.create(), 1 / 0], atomic=False)
    routed(invoice)
    assert LedgerEntry.objects.count() == 1


def test_the_error_names_the_root_of_its_chain(invoice, delegate):
    def work(step):
        try:
            raise ConnectionRefusedError(111, "Connection refused")
        except OSError as error:
            raise RuntimeError("Could not register") from error

    delegate("work", work)
    routed(invoice)
    assert fresh(invoice).failure_message == (
        "RuntimeError: Could not register (caused by ConnectionRefusedError: [Errno 111] Connection refused)"
    )


class Unprintable(Exception):
    def __str__(self):
        raise TypeError


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (ValueError("x" * 2**20), "ValueError: " + "x" * 187 + "…"),
        (ValueError("a\0b"), "ValueError: ab"),
        (ValueError("a\ud800b"), "ValueError: a?b"),
        (Unprintable(), "Unprintable: (its text cannot be read)"),
        (ValueError(), "ValueError"),
        (SystemExit(3), "SystemExit: 3"),
        (OSError("GET https://bot:hunter@2@partner.example/x"), "OSError: GET https://bot:********@partner.example/x"),
    ],
    ids=["huge", "nul", "surrogate", "unprintable", "empty", "exit", "password"],
)
def test_recording_a_failure_cannot_fail(invoice, delegate, error, message):
    delegate("work", raises(error))
    routed(invoice)
    assert (fresh(invoice).status, fresh(invoice).failure_message) == ("failed", message)
    assert "hunter" not in Incident.objects.get().traceback


@pytest.mark.parametrize("swallow", ["orm", "cursor"])
def test_a_delegate_that_swallows_a_database_error_has_not_half_succeeded(invoice, delegate, swallow):
    def work(step):
        LedgerEntry.objects.create()
        try:
            if swallow == "orm":
                Invoice.objects.update(number=None)
            else:
                connection.cursor().execute("UPDATE shop_invoice SET number = NULL")
        except IntegrityError:
            pass

    delegate("work", work)
    routed(invoice)
    # SQLite alone carries on after an error that the ORM did not see.
    carries_on = swallow == "cursor" and connection.vendor == "sqlite"
    assert (fresh(invoice).status, LedgerEntry.objects.count()) == (("sent", 1) if carries_on else ("failed", 0))


@pytest.mark.django_db(transaction=True)
def test_a_foreign_key_that_fails_at_the_commit_is_the_steps_failure(invoice, delegate):
    delegate("work", lambda step: LedgerEntry.objects.create(customer_id=404))
    routed(invoice)
    assert (fresh(invoice).status, fresh(invoice).failure_code) == ("failed", Code.FOREIGN_KEY)
    assert "INSERT" not in fresh(invoice).failure_message


def test_a_business_error_goes_to_its_catch_at_once(invoice, delegate):
    calls = delegate("work", raises(flows.BusinessError("Declined", "No funds.")))
    publish("work: delegate: work, retry: {count: 3, every: PT1S}, catch: {Declined: why}", *ROUTE)
    flows.start("Flow", invoice)
    advance()
    assert (len(calls), fresh(invoice).failure_message) == (1, "Declined: No funds.")
    assert not Incident.objects.exists()


def test_a_business_error_never_goes_to_on_error(invoice, delegate):
    delegate("work", raises(flows.BusinessError("Declined", "No funds.")))
    instance = routed(invoice)
    assert (fresh(instance).state, fresh(invoice).status) == ("stalled", "draft")
    assert Incident.objects.open().get().message == "Nothing catches the business error Declined: No funds."


def test_a_catch_on_a_code_skips_the_retries(invoice, delegate):
    calls = delegate("work", raises(errorcodes.EngineError("No.", code=20001)))
    publish("work: delegate: work, retry: {count: 3, every: PT1S}, catch: {20001: why}", *ROUTE)
    flows.start("Flow", invoice)
    advance()
    assert (len(calls), fresh(invoice).failure_code) == (1, 20001)


class Provider(errorcodes.ExceptionCodeProvider):
    def provide_code(self, error):
        return 30000 if isinstance(error.__cause__, KeyError) else None


def test_the_custom_provider_codes_a_plain_exception(invoice, delegate, settings):
    settings.CUSTOM_EXCEPTION_CODE_PROVIDER = f"{__name__}.Provider"
    delegate("work", raises(KeyError("k")))
    routed(invoice)
    assert fresh(invoice).failure_code == 30000


def test_a_permanent_error_skips_the_remaining_attempts(invoice, delegate):
    calls = delegate("work", raises(flows.PermanentError("Unknown account.")))
    routed(invoice, "retry: {count: 3, every: PT1S}")
    assert (len(calls), fresh(invoice).status) == (1, "failed")


def test_retry_after_names_the_wait_and_spends_no_attempt_for_a_day(invoice, delegate):
    calls = delegate("work", raises(flows.RetryAfter(timedelta(hours=5))))
    routed(invoice, "retry: {count: 1, every: PT1S}")
    advance(timedelta(hours=4, minutes=59))
    assert (len(calls), ProcessInstance.objects.get().activity) == (1, "retrying")
    advance(timedelta(hours=20))
    assert ([step.attempt for step in calls], fresh(invoice).status) == ([1] * 5, "draft")
    advance(timedelta(minutes=2))
    assert (calls[-1].attempt, fresh(invoice).status) == (2, "failed")


def test_retry_after_no_time_at_all_does_not_spin(invoice, delegate):
    calls = delegate("work", raises(flows.RetryAfter(0)))
    routed(invoice, "retry: {count: 1, every: PT1S}")
    advance(timedelta(seconds=2))
    assert 10 < len(calls) < 60


@pytest.mark.parametrize("disabled", [False, True])
def test_a_conflict_is_rerun_at_once_and_the_tenth_is_the_last(invoice, delegate, settings, disabled):
    settings.DISABLE_EXCEPTION_CODE = disabled
    calls = delegate("work", raises(errorcodes.OptimisticLockingError("Changed meanwhile.")))
    routed(invoice, "retry: {count: 3, every: PT1H}")
    assert [step.attempt for step in calls] == [1] * 10
    assert fresh(invoice).failure_code == (0 if disabled else 1)


def spin(step):
    while True:
        try:
            time.sleep(5)
        except Exception:
            continue


def swallow(step):
    try:
        time.sleep(5)
    except BaseException:
        return


def query(step):
    connection.cursor().execute("WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT max(i) FROM n")


async def linger(step):
    await LedgerEntry.objects.acreate()
    await asyncio.sleep(5)


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("function", [spin, swallow, query, linger])
def test_an_attempt_is_stopped_at_its_time_limit(invoice, function):
    flows.delegate(name="work")(function)
    routed(invoice, "timeLimit: PT0.2S")
    assert fresh(invoice).failure_code == Code.TIME_LIMIT
    assert fresh(invoice).failure_message == "TimeLimitExceeded: Still running at its time limit of 0.2 s."
    assert not LedgerEntry.objects.exists()


def test_an_async_delegate_completes(invoice):
    @flows.delegate(name="work")
    async def work(step):
        await step.aupdate(reference="R1")

    routed(invoice)
    assert (fresh(invoice).status, fresh(invoice).reference) == ("sent", "R1")


def test_an_open_incident_is_logged_as_an_error_and_signals_are_sent(invoice, delegate, caplog):
    heard = []

    def receiver(signal, **named):
        heard.append((signal, named))

    signals = [flows.signals.status_changed, flows.signals.step_failed, flows.signals.incident_opened]
    for signal in [*signals, flows.signals.instance_ended]:
        signal.connect(receiver)
    delegate("work", raises(flows.PermanentError("No.")))
    publish("issue: setField: status, value: issued", "work: delegate: work")
    instance = flows.start("Flow", invoice)
    advance()
    assert [signal for signal, _ in heard] == signals
    assert (heard[0][1]["old"], heard[0][1]["new"], heard[1][1]["final"]) == ("draft", "issued", True)
    assert heard[2][1]["incident"] == Incident.objects.get()
    assert ["PermanentError: No." in r.message for r in caplog.records if r.levelno == logging.ERROR] == [True]
    flows.skip(instance)
    publish("last end", name="Other")
    other = flows.start("Other", invoice)
    advance()
    assert (heard[-1][0], heard[-1][1]["instance"]) == (flows.signals.instance_ended, other)


def test_the_admins_get_one_mail_for_one_cause(delegate, settings, mailoutbox):
    settings.ADMINS = ["admins@x.example" if django.VERSION >= (6,) else ("Admins", "admins@x.example")]
    delegate("work", lambda step: raises(flows.PermanentError(f"Nobody answers for {step.record.pk}."))(step))
    publish("work:")
    for _ in range(3):
        flows.start("Flow", Invoice.objects.create())
    advance()
    (message,) = mailoutbox
    assert (Incident.objects.open().count(), message.to) == (3, ["admins@x.example"])
    assert "has stalled with code 0: PermanentError: Nobody answers" in message.subject
    assert "test_failure.py" in message.body


def test_a_loop_through_calls_is_stopped_by_the_step_limit(invoice, delegate, settings):
    settings.FLOWS = {"STEP_LIMIT": 20}
    calls = delegate("work")
    publish("one: delegate: work", "two: delegate: work, next: one")
    flows.start("Flow", invoice)
    advance()
    assert Incident.objects.open().get().code == Code.STEP_LIMIT
    assert len({step.idempotency_key for step in calls}) == len(calls) == 20


def test_a_delegate_that_the_code_has_lost_is_an_incident_that_names_it(invoice, delegate):
    delegate("vanishing")
    publish("work: delegate: vanishing")
    instance = flows.start("Flow", invoice)
    del flows.registry.registry.delegates["vanishing"]
    flows.registry.registry.revision += 1
    advance(timedelta(minutes=11))
    incident = Incident.objects.open().get()
    assert incident.code == Code.MISSING_CODE
    assert "vanishing" in incident.message
    delegate("vanishing")
    flows.retry(incident)
    advance()
    assert fresh(instance).state == "completed"


def test_a_task_groups_error_is_the_cause(invoice):
    @flows.delegate(name="work")
    async def work(step):
        async def connect():
            raise ConnectionRefusedError(111, "Connection refused")

        async with asyncio.TaskGroup() as group:
            group.create_task(connect())

    routed(invoice)
    assert fresh(invoice).failure_message == "ConnectionRefusedError: [Errno 111] Connection refused"


def test_a_generator_is_no_delegate():
    with pytest.raises(ImproperlyConfigured, match="has a `yield`"):
        flows.delegate(lambda step: (yield))


def test_a_secret_that_an_error_quotes_only_in_part_is_masked(invoice, delegate):
    secret = "".join(f"{n:x}k" for n in range(100))
    delegate("parse", lambda step: int(step.vars["key"]))
    head = "record: Invoice\nvars: [{name: key, clearAfter: parse}]"
    publish("parse: delegate: parse, uses: [key], onError: end", head=head)
    instance = flows.start("Flow", invoice, {"key": secret})
    advance()
    incident = instance.incidents.get()
    assert incident.message.startswith("ValueError: invalid literal for int() with base 10: '********")
    assert secret[50:66] not in incident.message + incident.traceback + instance.history.get().message
