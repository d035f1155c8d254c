"""An instance that ends while a worker has its task."""

from datetime import timedelta

import pytest

import flows
from errorcodes import Code
from flows.models import Token
from flows.testing import advance
from tests.external.wire import WITH_VARS, offer, refusal
from tests.shop.models import Invoice

KEYS, PAID = "undo: refund, produces: [made]", "paid: setField: note, value: paid"


@pytest.fixture
def refunds(delegate):
    return delegate("refund")


@pytest.mark.parametrize("how", ["cancel", "unheard status", "delete"])
def test_a_task_with_an_undo_may_be_completed_and_is_then_undone(worker, refunds, how):
    instance = offer(KEYS, PAID, head=WITH_VARS + "\nabortOn: {status: [void]}")
    task = worker.take()
    if how == "cancel":
        flows.cancel(instance)
    elif how == "delete":
        instance.record.delete()
    else:
        Invoice.objects.update(status="void")
    worker.do("extendLock", task, newDuration=60_000)
    worker.do("complete", task, variables={"made": {"value": 7}})
    advance()
    assert [(step.vars, step.outcome_unknown) for step in refunds] == [({"made": 7}, False)]
    assert instance.history.get(step="charge").actor == "first"
    assert not Token.objects.exists() and not Invoice.objects.filter(note="paid").exists()


@pytest.mark.parametrize(("ending", "unknown"), [("expiry", [True]), ("unlock", [True]), ("failure", [])])
def test_it_is_never_offered_again(worker, refunds, ending, unknown):
    instance = offer(KEYS, PAID)
    task = worker.take()
    flows.cancel(instance)
    if ending != "expiry":
        worker.do(ending, task, **{"retries": 3} if ending == "failure" else {})
    assert worker.fetch() == []
    advance(timedelta(minutes=2))
    assert ([step.outcome_unknown for step in refunds], Token.objects.count()) == (unknown, 0)


def test_a_task_that_nobody_has_fetched_is_not_undone(worker, refunds):
    flows.cancel(offer(KEYS, PAID), undo=True)
    advance()
    assert (refunds, worker.fetch()) == ([], [])


@pytest.mark.parametrize("keys", ["", KEYS])
def test_an_answer_that_comes_too_late_is_refused_and_is_in_the_history_once(worker, refunds, keys):
    instance = offer(keys, PAID)
    task = worker.take()
    flows.cancel(instance)
    advance(timedelta(minutes=2))
    for _ in range(2):
        assert refusal(worker.send("complete", task)) == (404, Code.CLAIM_LOST)
    assert "answered after the instance had ended" in instance.history.get(actor="first").message
