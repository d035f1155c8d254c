"""Takes a run's tokens through their steps, in memory, until each must wait."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from django.db import Error as DatabaseError

import errorcodes
from flows.db import schema
from flows.db.primary import connection, is_lock_timeout
from flows.engine import cancelling, deploys
from flows.engine.calls import failures, retries
from flows.engine.run import Run
from flows.engine.steps import calls, reports
from flows.engine.steps.handlers import HANDLERS
from flows.exceptions import MissingCode, StepLimitExceeded, is_refusal
from flows.language import graph
from flows.models import Token
from flows.records.rows import RowLocked
from flows.state import TokenState


def execute(run: Run, tokens: Iterable[Token] = (), *, one_step: bool = False) -> None:
    """Move the given tokens that are due, and any that have just reached a step, until each waits or ends.

    An error in a step stalls its token. Two kinds are raised instead: one that broke the transaction, and a gate's
    refusal outside a worker, where the caller is waiting for the answer.
    """
    run.arrivals.extend(tokens)
    while run.arrivals:
        token = run.arrivals.pop(0)
        is_due = token.state == TokenState.OFFERED or (token.due is not None and token.due <= run.batch.now)
        if not is_due or not run.has(token):
            continue
        token.queue = ""
        try:
            run.record = run.batch.rows.catch_up(run.record)
            if not cancelling.abort_if_due(run):
                _take_step(run, token)
                if "leftSince" in token.data and token.state not in (TokenState.READY, TokenState.RUNNING):
                    token.forget("leftSince")
                if run.process.abort_on and run.tokens:
                    # The step may have set such a status itself, while another branch has claimed a call.
                    cancelling.abort_if_due(run)
        except RowLocked:
            run.defer(token)
        except Exception as error:
            is_confined = error is run.batch.confined
            broke_transaction = (isinstance(error, DatabaseError) and not is_confined) or connection().needs_rollback
            if broke_transaction or (is_refusal(error) and not run.batch.in_worker):
                raise
            if run.has(token):
                (put_off_or_stall if is_confined else _leave_or_stall)(run, token, error)
        if one_step:
            return


def put_off_or_stall(run: Run, token: Token, error: Exception) -> None:
    """Take the step again later if it met a lock, a conflict or a deploy, and otherwise stall it."""
    conflicts = token.data.get("conflicts", 0) + 1
    if is_lock_timeout(error):
        run.defer(token)
    elif errorcodes.is_conflict(error) and conflicts < retries.MOST_CONFLICTS:
        token.keep({"conflicts": conflicts})
        run.defer(token)
    elif (mismatch := schema.mismatch_behind(error)) and (reason := schema.reason(mismatch)):
        token.keep({"mismatch": mismatch})
        _leave_or_stall(run, token, MissingCode(reason))
    else:
        _leave_or_stall(run, token, error)


def _leave_or_stall(run: Run, token: Token, error: Exception) -> None:
    if not (isinstance(error, MissingCode) and deploys.leave(run, token, error.message)):
        stall(run, token, error)


def stall(run: Run, token: Token, error: BaseException) -> None:
    """Stop the token at its step and open an incident for the error, with secrets masked."""
    failure = failures.describe(error, run.secrets)
    run.stall(token, replace(failure, traceback=failures.traceback_of(error, run.secrets)))


def _take_step(run: Run, token: Token) -> None:
    """Do what is next for a due token: read its report, handle its expired lease, or call its step's handler."""
    if not run.instance.is_live and cancelling.is_interrupted(run, token):
        cancelling.settle(run, token)
        return
    if run.process.defect:
        raise MissingCode(run.process.defect)
    if "mismatch" in token.data:
        if reason := schema.reason(token.data["mismatch"]):
            raise MissingCode(reason)
        token.forget("mismatch")
    if token.report:
        reports.read(run, token)
        return
    if token.state == TokenState.RUNNING:
        reports.lease_ended(run, token)
        return
    if token.state in (TokenState.RETRYING, TokenState.HELD, TokenState.LIMITED, TokenState.BEHIND):
        run.set_state(token, TokenState.READY, token.due)
    step = run.step_of(token)
    if token.state != TokenState.WAITING:
        if token.steps_since_wait > run.batch.settings.step_limit:
            taken = token.steps_since_wait - 1
            raise StepLimitExceeded(
                f"The path has taken {taken} steps without waiting for anything. Does it loop for ever?"
            )
        if ("line" in run.memory and _park_if_behind(run, token)) or _park_if_paused(run, token, step):
            return
    HANDLERS[type(step)](run, token, step)


def _park_if_behind(run: Run, token: Token) -> bool:
    """Have the token wait if it is another instance's turn in its line, and return whether it is."""
    lines, pk, line = run.batch.lines, run.instance.pk, run.memory["line"]
    if run.memory.get("turn") == "begun" or not run.instance.is_live:
        return False
    if "turn" not in run.memory:
        # It had ended, and an operator runs it again.
        lines.rejoin(pk, line)
        run.remember({"turn": "awaited"})
    if lines.serve(pk, line):
        run.remember({"turn": "begun"})
        return False
    run.set_state(token, TokenState.BEHIND, None)
    return True


def _park_if_paused(run: Run, token: Token, step: graph.Node) -> bool:
    """Set the token to paused if a pause covers its process, step or breaker, and return whether it did."""
    is_undoing = step.makes_undo_calls and calls.has_undo_left(run, token)
    breaker = (calls.undo_call(run, token) if is_undoing else step).failure.breaker
    if not run.batch.admission.is_paused(run.instance.process, step.name, breaker):
        return False
    token.breaker = breaker or ""
    run.set_state(token, TokenState.PAUSED, None)
    return True
