"""What is undone when an instance ends early, and what the undo is told."""

import json
import time
from datetime import timedelta

import pytest
from django.db import connection

import flows
from errorcodes import EngineError
from flows.engine.advance import release
from flows.engine.attempts.attempt import attempt
from flows.models import Incident, ProcessInstance, Token
from flows.registry import registry
from flows.testing import advance, assert_path
from tests.shop.models import Invoice, LedgerEntry
from tests.support import fresh, one_batch, publish, raises

HEAD = "record: Invoice\nvars: [{name: ref}, {name: card, clearAfter: after}]\nabortOn: {status: [void]%s}"
RESERVE, CHARGE = "reserve: delegate: noop, undo: undo", "charge: delegate: charge, undo: undo"
REST, AFTER = "rest wait: after: P1D", "after: setField: note, value: went on, next: end"
SECRET = "4111-1111-1111-1111"


def void(invoice):
    invoice = fresh(invoice)
    invoice.status = "void"
    invoice.save()


def delete_unheard(invoice):
    with connection.cursor() as cursor:
        cursor.execute(f"DELETE FROM {Invoice._meta.db_table} WHERE id = %s", [invoice.pk])


ABORTS = {
    "status": void,
    "unheard status": lambda invoice: Invoice.objects.filter(pk=invoice.pk).update(status="void"),
    "delete": lambda invoice: fresh(invoice).delete(),
    "unheard delete": delete_unheard,
    "cancel": lambda invoice: flows.cancel(ProcessInstance.objects.for_record(invoice).get()),
}


def charge(step):
    step.vars["ref"] = "ch_1"
    LedgerEntry.objects.create(name="charge")


@pytest.fixture
def undone(delegate):
    delegate("charge", charge)
    return delegate("undo")


def in_call(invoice, *steps, step="charge", then="", vars=None):
    """Start an instance and run it until the call at `step` is claimed. Returns it with the claim."""
    publish(*steps, head=HEAD % (then and f", then: {then}"))
    instance = flows.start("Flow", invoice, vars)
    while (claim := one_batch(8).claims[0]).call.name != step:
        attempt(claim)
    return instance, claim


def stored():
    return json.dumps([*ProcessInstance.objects.values("vars", "memory"), *Token.objects.values("data", "report")])


def story(instance):
    return list(instance.history.values_list("step", "kind"))


@pytest.mark.parametrize("how", ABORTS)
def test_an_interrupted_call_ends_and_is_undone_and_nothing_else_runs(invoice, undone, how):
    instance, claim = in_call(invoice, RESERVE, CHARGE, AFTER, vars={"card": SECRET})
    ABORTS[how](invoice)
    advance()
    assert not undone
    attempt(claim)
    advance()
    (undo,) = undone
    assert (undo.undoes, undo.outcome_unknown, undo.vars) == (claim.token.visit, False, {"ref": "ch_1", "card": SECRET})
    assert (undo.record and undo.record.number) == (None if how == "unheard delete" else "A-1")
    assert (fresh(instance).state, LedgerEntry.objects.count(), Token.objects.count()) == ("cancelled", 1, 0)
    assert {("charge", "succeeded"), ("", "cancelled")} < set(story(instance))
    assert instance.history.last().message == "Undid charge."
    assert_path(instance, "reserve")
    assert SECRET not in stored() and "A-1" not in stored()


@pytest.mark.parametrize("how", ["status", "delete", "cancel"])
def test_a_delegate_that_aborts_its_own_instance_is_undone(invoice, delegate, undone, how):
    delegate("abort", lambda step: (charge(step), ABORTS[how](invoice)))
    publish("charge: delegate: abort, undo: undo", AFTER, head=HEAD % "")
    instance = flows.start("Flow", invoice)
    advance()
    assert [(undo.vars, undo.record.pk) for undo in undone] == [({"ref": "ch_1"}, invoice.pk)]
    assert (fresh(instance).state, LedgerEntry.objects.count()) == ("cancelled", 1)


def test_a_delegate_without_an_undo_can_cancel_its_own_instance(invoice, delegate, undone):
    delegate("quit", lambda step: flows.cancel(step.instance, undo=True, by="ann"))
    publish(RESERVE, "quit: delegate: quit", AFTER, head=HEAD % "")
    instance = flows.start("Flow", invoice)
    advance()
    assert (len(undone), instance.history.get(kind="cancelled").actor) == (1, "ann")


def test_the_aborts_compensate_step_waits_for_the_call_and_undoes_it_first(invoice, undone):
    instance, claim = in_call(invoice, RESERVE, CHARGE, AFTER, "tidy: compensate: true", then="tidy")
    void(invoice)
    advance()
    assert not undone
    attempt(claim)
    advance()
    assert [undo.vars for undo in undone] == [{"ref": "ch_1"}, {}]
    assert_path(instance, "reserve", "tidy")


@pytest.mark.parametrize("atomic", [True, False])
def test_an_interrupted_call_cannot_replace_the_status_and_is_undone_with_its_vars(invoice, delegate, undone, atomic):
    delegate("pay", lambda step: (charge(step), step.update(status="paid")), atomic=atomic)
    steps = "charge: delegate: pay, undo: undo", AFTER, "tidy: setField: status, value: failed"
    _instance, claim = in_call(invoice, *steps, then="tidy")
    void(invoice)
    advance()
    assert fresh(invoice).status == "failed"
    attempt(claim)
    advance()
    assert [(undo.outcome_unknown, undo.vars) for undo in undone] == [(True, {"ref": "ch_1"})]
    assert fresh(invoice).status == "failed"


def test_an_interrupted_call_cannot_bring_back_its_deleted_record(invoice, delegate, undone):
    delegate("pay", lambda step: (setattr(step.record, "note", "paid"), step.record.save()))
    _instance, claim = in_call(invoice, "charge: delegate: pay, undo: undo", AFTER)
    fresh(invoice).delete()
    attempt(claim)
    advance()
    assert (len(undone), Invoice.objects.count()) == (1, 0)


def test_an_interrupted_call_that_fails_is_neither_retried_nor_undone(invoice, delegate, undone):
    calls = delegate("pay", raises(OSError(f"{SECRET} was refused")))
    instance, claim = in_call(invoice, "charge: delegate: pay, undo: undo", AFTER, vars={"card": SECRET})
    void(invoice)
    attempt(claim)
    advance(timedelta(hours=1))
    assert (len(calls), undone, Token.objects.count()) == (1, [], 0)
    assert instance.history.get(kind="failed").message == "OSError: ******** was refused"


def test_a_claim_that_is_released_after_the_abort_makes_no_call(invoice, undone):
    _instance, claim = in_call(invoice, CHARGE, AFTER)
    void(invoice)
    release([claim])
    advance()
    assert (undone, LedgerEntry.objects.count(), Token.objects.count()) == ([], 0, 0)


def test_a_lost_workers_call_is_undone_as_unknown_and_its_late_end_is_in_the_history(invoice, undone):
    instance, claim = in_call(invoice, CHARGE, AFTER)
    void(invoice)
    advance(timedelta(minutes=1))
    assert [undo.outcome_unknown for undo in undone] == [True]
    attempt(claim)
    assert (story(instance)[-1], LedgerEntry.objects.count()) == (("charge", "succeeded"), 0)


@pytest.mark.parametrize("ending", ["abort", "route", "skip", "success"])
def test_an_attempt_that_timed_out_is_undone_however_its_step_is_left(invoice, delegate, undone, ending):
    delegate("slow", lambda step: (charge(step), step.attempt == 1 and time.sleep(5)))
    keys = "timeLimit: PT0.2S, retry: {count: 1, every: PT1H}, onError: tidy"
    publish(f"charge: delegate: slow, undo: undo, {keys}", "tidy: compensate: true", AFTER, head=HEAD % "")
    instance = flows.start("Flow", invoice)
    advance()
    {"abort": flows.cancel, "route": flows.take_error_route, "skip": flows.skip, "success": flows.retry}[ending](
        instance
    )
    advance()
    assert [(undo.outcome_unknown, undo.vars) for undo in undone] == [(ending != "success", {"ref": "ch_1"})]


@pytest.mark.parametrize(("function", "kind"), [(charge, "succeeded"), (raises(OSError("Down.")), "failed")])
def test_a_call_with_no_undo_commits_nothing_and_is_in_the_history(invoice, delegate, function, kind):
    delegate("pay", function)
    instance, claim = in_call(invoice, "charge: delegate: pay", AFTER)
    flows.cancel(instance)
    attempt(claim)
    assert (story(instance), LedgerEntry.objects.count()) == ([("", "cancelled"), ("charge", kind)], 0)
    assert instance.history.last().message.startswith("It ended after the instance had. Its database writes were")


def test_every_branchs_call_ends_before_the_first_undo(invoice, undone):
    branches = (f"{name}: delegate: charge, undo: undo, next: join" for name in "ab")
    instance, first = in_call(
        invoice, RESERVE, "both parallel: branches: [a, b], next: after", *branches, AFTER, step="a"
    )
    (second,) = one_batch(8).claims
    flows.cancel(instance, undo=True)
    attempt(second)
    advance()
    assert not undone
    attempt(first)
    advance()
    assert [undo.undoes for undo in undone][:2] == [first.token.visit, second.token.visit]
    assert (len(undone), Token.objects.count(), fresh(invoice).note) == (3, 0, "")


@pytest.mark.parametrize(("undo", "seen"), [(True, ["second", "first"]), (False, [])])
def test_cancel_undoes_when_asked_and_each_undo_sees_its_own_calls_vars(invoice, delegate, undone, undo, seen):
    delegate("name", lambda step: step.vars.update(ref=step.name))
    steps = (f"{name}: delegate: name, undo: undo, produces: [ref], uses: []" for name in ("first", "second"))
    publish(*steps, REST, AFTER, head=HEAD % "")
    instance = flows.start("Flow", invoice, {"card": SECRET})
    advance()
    flows.cancel(instance, undo=undo)
    assert SECRET not in stored()
    advance()
    assert [step.vars for step in undone] == [{"ref": name} for name in seen]
    assert (fresh(instance).state, Token.objects.count()) == ("cancelled", 0)


def test_a_secret_is_erased_from_what_an_undo_would_see_at_its_clear_after(invoice, undone):
    publish(CHARGE, "after: setField: note, value: x", REST, head=HEAD % "")
    instance = flows.start("Flow", invoice, {"card": SECRET})
    advance()
    assert SECRET not in stored()
    flows.cancel(instance, undo=True)
    advance()
    assert undone[0].vars == {"ref": "ch_1"}


def test_a_call_that_the_first_release_listed_is_undone_with_the_instances_vars(invoice, undone):
    publish(CHARGE, REST, AFTER, head=HEAD % "")
    instance = flows.start("Flow", invoice)
    advance()
    ProcessInstance.objects.update(memory={"undo": [{"step": "charge", "key": "k"}]})
    flows.cancel(instance, undo=True)
    advance()
    assert [(undo.undoes, undo.vars, undo.outcome_unknown) for undo in undone] == [("k", {"ref": "ch_1"}, False)]


def test_an_owed_undo_that_fails_is_an_incident_that_only_a_skip_gives_up_on(invoice, delegate, undone):
    delegate("fail", lambda step: raises(flows.PermanentError(step.vars.pop("card")))(step))
    publish(RESERVE, "charge: delegate: charge, undo: fail", REST, AFTER, head=HEAD % "")
    instance = flows.start("Flow", invoice, {"card": SECRET})
    advance()
    flows.cancel(instance, undo=True)
    advance()
    incident = Incident.objects.open().get()
    assert (incident.step, SECRET in incident.message + incident.traceback) == ("(undo)", False)
    assert ProcessInstance.objects.in_state("stalled").get() == instance
    with pytest.raises(EngineError, match="being undone"):
        flows.cancel(instance)
    fresh(invoice).delete()
    flows.skip(incident)
    advance()
    assert [undo.record.number for undo in undone] == ["A-1"]
    assert SECRET not in stored()


def test_an_abort_lets_compensation_finish_and_repeats_no_undo(invoice, undone):
    steps = RESERVE, CHARGE, "tidy: compensate: true", AFTER
    _instance, claim = in_call(invoice, *steps, step="tidy")
    void(invoice)
    advance()
    attempt(claim)
    advance()
    assert ([undo.vars for undo in undone], Token.objects.count()) == ([{"ref": "ch_1"}, {}], 0)


def test_code_that_lacks_the_delegate_still_lets_its_call_be_undone(invoice, undone):
    instance, claim = in_call(invoice, CHARGE, AFTER)
    known = registry.delegates.pop("charge")
    registry.revision += 1
    flows.cancel(instance)
    registry.delegates["charge"] = known
    registry.revision += 1
    attempt(claim)
    advance()
    assert len(undone) == 1
