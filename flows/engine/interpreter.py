"""Takes a run's tokens through their steps, in memory, until each must wait."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from django.db import Error as DatabaseError

from flows.engine import cancelling, failures
from flows.engine.run import Run
from flows.engine.steps import calls, reports, routing, tasks, waits, writes
from flows.exceptions import MissingCode, StepLimitExceeded
from flows.language import graph
from flows.models import Token
from flows.models.base import connection
from flows.models.tokens import TokenState
from flows.records.rows import RowLocked
from flows.records.statuses import is_refusal


def _defective(run: Run, token: Token, step: graph.Defective) -> None:
    raise MissingCode(step.reason)


_HANDLERS: dict[type[graph.Node], Callable[[Run, Token, Any], None]] = {
    graph.Write: writes.take,
    graph.Decision: routing.decide,
    graph.Fork: routing.fork,
    graph.End: routing.end,
    graph.DelegateCall: calls.begin,
    graph.Notify: calls.begin,
    graph.ExternalCall: calls.begin,
    graph.Compensate: calls.compensate,
    graph.HumanTask: tasks.wait_for_person,
    graph.TimedWait: waits.wait_for_time,
    graph.EventWait: waits.wait_for_event,
    graph.Defective: _defective,
}


def drive(run: Run, tokens: Iterable[Token] = (), *, one_step: bool = False) -> None:
    """Move those of these tokens that are due, those that have just arrived somewhere, and all that they lead to.

    Outside a worker someone is waiting for the answer, so a gate's refusal is raised to them.
    """
    run.arrivals.extend(tokens)
    while run.arrivals:
        token = run.arrivals.pop(0)
        is_due = token.state == TokenState.OFFERED or (token.due is not None and token.due <= run.batch.now)
        if not is_due or not run.holds(token):
            continue
        try:
            if not cancelling.abort_if_due(run):
                _take_step(run, token)
                if run.process.abort_on and run.tokens:
                    # The step may have set such a status itself, while another branch has claimed a call.
                    cancelling.abort_if_due(run)
        except RowLocked:
            run.put_off(token)
        except Exception as error:
            broke_transaction = isinstance(error, DatabaseError) or connection().needs_rollback
            if broke_transaction or (is_refusal(error) and not run.batch.in_worker):
                raise
            stall(run, token, error)
        if one_step:
            return


def stall(run: Run, token: Token, error: BaseException) -> None:
    failure = failures.describe(error, run.secrets)
    run.stall(token, replace(failure, traceback=failures.traceback_of(error, run.secrets)))


def _take_step(run: Run, token: Token) -> None:
    if run.process.defect:
        raise MissingCode(run.process.defect)
    if token.report:
        reports.read(run, token)
        return
    if token.state == TokenState.RUNNING:
        reports.lease_ended(run, token)
        return
    step = run.step_of(token)
    if token.state != TokenState.WAITING:
        if token.moves > run.batch.settings.step_limit:
            raise StepLimitExceeded(
                f"The path has taken {token.moves - 1} steps without waiting for anything. Does it loop for ever?"
            )
        if _park_if_paused(run, token, step):
            return
    _HANDLERS[type(step)](run, token, step)


def _park_if_paused(run: Run, token: Token, step: graph.Node) -> bool:
    is_undoing = isinstance(step, graph.Compensate) and ("undoes" in token.data or run.recall("undo"))
    breaker = calls.call_of(run, token).failure.breaker if is_undoing or isinstance(step, graph.Call) else None
    if not run.batch.holds.is_paused(run.instance.process, step.name, breaker):
        return False
    token.breaker = breaker or ""
    run.rest(token, TokenState.PAUSED, None)
    return True
