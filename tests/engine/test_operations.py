"""What operators do: retry, skip, route, cancel, rerun, migrate and prune."""

from datetime import timedelta

import pytest
from django.contrib.auth.models import Group, User

import errorcodes
import flows
from errorcodes import Code
from flows.models import AttemptStatistic, HistoryEntry, Incident, ProcessInstance, UserTask
from flows.models.incidents import cause_of
from flows.operations import maintenance
from flows.testing import advance, assert_path, failing
from tests.shop.models import Invoice
from tests.support import fresh, publish, raises

pytestmark = pytest.mark.django_db

STEPS = (
    "work: delegate: work, retry: {count: 1, every: PT1H}, onError: why",
    "sent: setField: status, value: sent, next: end",
    'why: set: {failureMessage: "{error}", status: failed}',
)


@pytest.fixture
def calls(delegate):
    return delegate("work")


@pytest.fixture
def stalled(invoice, calls):
    publish("work:", STEPS[1])
    instance = flows.start("Flow", invoice)
    with failing("work"):
        advance(timedelta(minutes=1))
    return instance


@pytest.fixture
def retrying(invoice, calls):
    publish(*STEPS)
    instance = flows.start("Flow", invoice)
    with failing("work", error=OSError("down")):
        advance()
    return instance


def test_a_retry_gives_fresh_attempts_under_the_same_key_and_is_safe_twice(stalled, calls):
    incident = Incident.objects.get()
    assert flows.retry([incident], by="night shift", reason="It is back.").done == 1
    assert flows.retry([incident]).skipped == {"The incident is already resolved.": 1}
    with pytest.raises(errorcodes.EngineError) as refusal:
        flows.retry(incident)
    assert (refusal.value.code, fresh(stalled).state, calls) == (Code.WRONG_STATE, "running", [])
    with failing("work", times=2):
        advance(timedelta(minutes=1))
    assert (fresh(stalled).state, calls[0].attempt, calls[0].idempotency_key) == ("completed", 6, incident.visit)
    entry = stalled.history.get(kind="retried")
    assert (entry.actor, entry.message, fresh(incident).resolved_by) == ("night shift", "It is back.", "night shift")


def test_retry_now_ends_a_retrys_wait(retrying, invoice):
    flows.retry(retrying)
    advance()
    assert fresh(invoice).status == "sent"


def test_skip_goes_on_without_the_call(stalled, invoice, calls):
    flows.skip(Incident.objects.open())
    advance()
    assert (fresh(invoice).status, calls, Incident.objects.get().resolution) == ("sent", [], "skipped")


def test_the_error_route_can_be_taken_early(retrying, invoice):
    flows.take_error_route(retrying)
    advance()
    assert (fresh(invoice).failure_message, Incident.objects.get().resolution) == ("OSError: down", "routed")


def test_a_step_with_no_error_route_is_left_alone(stalled):
    assert flows.take_error_route([stalled]).skipped == {"The step has no onError.": 1}


def test_cancel_closes_the_incident(stalled):
    flows.cancel(stalled)
    assert (fresh(stalled).state, Incident.objects.open().count()) == ("cancelled", 0)
    assert flows.cancel(ProcessInstance.objects.all()).skipped == {"The instance has already ended.": 1}


def test_rerun_starts_from_the_failed_step_and_only_once(retrying, invoice, calls):
    with failing("work"):
        advance(timedelta(hours=1))
    assert fresh(invoice).status == "failed"
    assert [flows.rerun([retrying]).done for _ in range(2)] == [1, 0]
    advance()
    assert flows.rerun([retrying]).done == 0
    assert (fresh(invoice).status, [step.idempotency_key for step in calls]) == ("sent", [Incident.objects.get().visit])


def test_rerun_never_repeats_a_call_that_succeeded_later(invoice, calls):
    publish("work: delegate: work, onError: rest, next: end", "rest wait: after: PT1M, next: work")
    instance = flows.start("Flow", invoice)
    with failing("work", times=1):
        advance(timedelta(minutes=2))
    assert flows.rerun([instance]).skipped == {"The instance did not end on an error route.": 1}


def test_rerun_is_refused_when_it_needs_an_erased_secret(invoice, delegate):
    delegate("work", raises(OSError()))
    publish(
        "work: delegate: work, uses: [token], onError: end",
        head="record: Invoice\nvars: [{name: token, clearAfter: work}]",
    )
    instance = flows.start("Flow", invoice, vars={"token": "x"})
    advance()
    with pytest.raises(errorcodes.EngineError, match="needs the secret token"):
        flows.rerun(instance)


def test_fix_the_definition_migrate_and_retry(stalled, invoice):
    publish("better: setField: note, value: fixed", STEPS[1])
    dry = flows.migrate([stalled], dry_run=True)
    assert (dry.done, "It is at work, which version 2 does not have" in dry.refused[stalled.pk]) == (0, True)
    assert flows.migrate([stalled], steps={"work": "better"}, dry_run=True).done == 1
    assert fresh(stalled).definition.version == 1
    assert [flows.migrate([stalled], steps={"work": "better"}).done for _ in range(2)] == [1, 0]
    assert Incident.objects.open().get().step == "better"
    flows.retry(Incident.objects.open())
    advance()
    assert (fresh(invoice).note, fresh(stalled).state, fresh(stalled).definition.version) == ("fixed", "completed", 2)


def test_a_migrated_wait_takes_its_new_length_and_a_task_stays_open(invoice):
    Group.objects.create(name="Finance")
    fork = "fork parallel: branches: [rest, %s], next: end"
    publish(fork % "review", "rest wait: after: P9D", "review userTask: assignee: Finance")
    instance = flows.start("Flow", invoice)
    advance(timedelta(days=2))
    publish(fork % "check", "rest wait: after: P3D", "check userTask: assignee: Finance")
    flows.migrate(instance, steps={"review": "check"})
    advance(timedelta(days=1))
    flows.complete_task(UserTask.objects.get(step="check"), User.objects.create(username="root", is_superuser=True))
    assert_path(instance, "rest", "check", "fork")


@pytest.mark.parametrize(
    ("steps", "head", "why"),
    [
        (["rest: delegate: noop"], "record: Invoice\nvars: [{name: token, clearAfter: rest}]", "another kind of step"),
        (["rest wait: after: P2D"], "record: Invoice\nvars: [{name: token}]", "would show"),
        (["rest wait: after: P2D"], "record: Invoice", "does not declare"),
        (["rest wait: after: P2D"], "record: Tenant", "not of the model"),
    ],
)
def test_a_migration_that_would_do_harm_says_why(invoice, steps, head, why):
    publish(
        "rest wait: after: P1D", "use: delegate: noop", head="record: Invoice\nvars: [{name: token, clearAfter: use}]"
    )
    instance = flows.start("Flow", invoice, vars={"token": "x"})
    advance()
    publish(*steps, head=head)
    assert why in flows.migrate([instance]).refused[instance.pk]


def test_pruning_keeps_what_is_open_and_starts_nothing_again(calls, settings):
    publish("work:", head="trigger: {onUpdate: Invoice}")
    done, stuck = Invoice.objects.create(), Invoice.objects.create()
    done.save()
    advance()
    stuck.save()
    with failing("work"):
        advance(timedelta(days=29))
    assert maintenance.prune() == 0
    settings.FLOWS = {"KEEP": "P30D"}
    assert maintenance.prune() == 0
    advance(timedelta(days=2))
    assert maintenance.prune() == 1
    done.save()
    assert ProcessInstance.objects.get() == Incident.objects.open().get().instance
    assert set(HistoryEntry.objects.values_list("instance", flat=True)) == {ProcessInstance.objects.get().pk}


def test_merging_the_tally_keeps_its_totals(stalled):
    maintenance.merge_statistics()
    rows = AttemptStatistic.objects.all()
    assert sum(row.count for row in rows) == 3
    assert len({(row.hour, row.bucket) for row in rows}) == len(rows)


@pytest.mark.parametrize(
    ("one", "other", "alike"),
    [
        ("Refused: {'a@x.example': (550, b'No')}", "Refused: {'b@y.example': (550, b'No')}", True),
        ("KeyError: invoice INV-17 at 10.0.0.1:25", "KeyError: invoice INV-9 at 10.0.0.2:25", True),
        ("Lost: 6f1c2a9e-1b7d-4c3a", "Lost: 0a0c2a9e-77aa-4c3a", True),
        ("DoesNotExist: no order 404", "DoesNotExist: no order 500", True),
        ("HTTPError: HTTP Error 404: x", "HTTPError: HTTP Error 500: x", False),
        ("SMTPDataError: (451, b'x')", "SMTPDataError: (554, b'x')", False),
        ("Base64Error: x", "Sha256Error: x", False),
    ],
)
def test_messages_that_differ_only_in_ids_have_one_cause(one, other, alike):
    assert (cause_of(one) == cause_of(other)) == alike


def test_the_test_kits_failures_read_well(stalled):
    with pytest.raises(AssertionError) as failure:
        assert_path(stalled, "work", "sent")
    assert "expected: work > sent" in str(failure.value)
    assert "now at:   work, stalled" in str(failure.value)
    assert "work attempt failed: RuntimeError: The test made work fail." in str(failure.value)
    with pytest.raises(ValueError, match="Did you mean 'work'"), failing("wrok"):
        pass


def test_rerun_in_a_branch_goes_on_past_the_join(invoice, calls, delegate):
    other = delegate("other")
    fork = ("both parallel: branches: [work, other], next: check", "work: delegate: work, onError: why", "other:")
    decide = 'check decision: if: "status == failed", then: end, else: sent'
    publish(*fork, STEPS[2], decide, STEPS[1])
    instance = flows.start("Flow", invoice)
    with failing("work"):
        advance()
    Invoice.objects.update(status="draft")
    flows.rerun(instance)
    advance()
    assert (fresh(invoice).status, len(calls), len(other), fresh(instance).state) == ("sent", 1, 1, "completed")


def test_two_paths_are_not_migrated_to_a_version_of_one(invoice):
    Group.objects.create(name="Finance")
    publish("review userTask: assignee: Finance, timeout: {after: P1D, then: rest}, next: end", "rest wait: after: P1D")
    instance = flows.start("Flow", invoice)
    advance(timedelta(hours=25))
    publish("review userTask: assignee: Finance", "rest wait: after: P1D")
    assert "several paths" in flows.migrate([instance]).refused[instance.pk]
