"""Ending an instance early: by hand, by its `abortOn`, or because its record is gone.

The instance ends at once, but may keep tokens. A call that has an `undo` is *interrupted*: it keeps its claim until it
reports or is lost, and its undo is then *owed*. When no call is under way, one token at `UNDO_STEP` makes the undos.
"""

from __future__ import annotations

from django.db.models import Model

from flows.engine import undos
from flows.engine.run import Run
from flows.engine.steps import reports
from flows.language.graph import UNDO_STEP, Process, Route
from flows.models import Token
from flows.models.history import Kind
from flows.models.incidents import Resolution
from flows.models.instances import State
from flows.records.rows import Rows
from flows.records.statuses import Status
from flows.state import CompletedCall, TokenState

RECORD_DELETED = "The record was deleted."


def cancel(run: Run, reason: str, *, actor: str = "", then: Route = None, undo: bool | None = None) -> None:
    """End the instance, with its tasks and incidents. `then` is a step to run afterwards.

    `undo` says whether its completed calls are undone. By default they are if it was already compensating.
    """
    if undo is None:
        undo = any(run.step_of(token).makes_undo_calls for token in run.tokens)
    for token in run.tokens:
        if not is_winding_down(run, token):
            _stop(run, token)
    if undo:
        _owe_all(run)
    run.note(Kind.CANCELLED, message=reason, actor=actor, target=then or "")
    if run.instance.is_live:
        run.end(State.CANCELLED)
    compensates = then is not None and run.process.steps[then].makes_undo_calls
    run.remember({"then": then if compensates else None})
    if then and not compensates:
        run.spawn(then)
    _begin_undoing(run)


def is_interrupted(run: Run, token: Token) -> bool:
    return token.visit in run.memory.get("interrupted", ())


def is_winding_down(run: Run, token: Token) -> bool:
    """Whether the token is there to pay what an abort owes. A second cancel leaves it alone."""
    return token.step == UNDO_STEP or is_interrupted(run, token)


def settle(run: Run, token: Token) -> None:
    """End the path of an interrupted call, which has reported, been lost, or been released before it began."""
    if token.state == TokenState.RUNNING or "mismatch" in token.data:
        run.note(Kind.NOTED, token.step, message="Its worker never reported, so its outcome is unknown.")
        undos.mark_unknown(run, token, {})
        # Its attempt is over, so it gives back its slot in any limit.
        run.set_state(token, TokenState.READY, None)
    interrupted = dict(run.memory["interrupted"])
    entry = interrupted.pop(token.visit)
    run.remember({"interrupted": interrupted})
    _close(run, token, entry)
    _begin_undoing(run)


def abort_if_due(run: Run) -> bool:
    """Cancel the instance if its record is gone, or has a status that aborts it."""
    registration, abort_on = run.process.record, run.process.abort_on
    if registration is None:
        return False
    is_gone = run.record is None or (registration.is_deleted(run.record) and "snapshot" not in run.memory)
    if not run.instance.is_live:
        return is_gone and drop_setter(run)
    if is_gone:
        cancel(run, RECORD_DELETED)
        return True
    if abort_on is None or run.record is None:
        return False
    if reason := reason_to_abort(run.process, run.batch.rows, run.record):
        cancel(run, reason, then=abort_on.then)
    return reason is not None


def drop_setter(run: Run) -> bool:
    """A cancelled instance's record is gone, so an `abortOn` setter has nothing to write to. Undos go on."""
    setters = [t for t in run.tokens if not (is_interrupted(run, t) or run.step_of(t).makes_undo_calls)]
    for token in setters:
        _stop(run, token)
        run.note(Kind.CANCELLED, message=RECORD_DELETED)
    return bool(setters)


def reason_to_abort(process: Process, rows: Rows, record: Model) -> str | None:
    """Return the history's message if the record's status is in the process's `abortOn`, or else None."""
    if process.record is None or process.abort_on is None:
        return None
    status = Status.of(rows, process.record, record)
    return f"The record's status became {status}." if status.among(process.abort_on.statuses) else None


def _stop(run: Run, token: Token) -> None:
    """Remove the token, unless it is making an undo or a call that has one."""
    entry = token.data.get("undoes")
    if entry is None and run.step_of(token).failure.undo:
        entry = undos.entry_for(run, token) | {"owed": True}
    # A claim that this batch has made has not reached a worker yet.
    is_calling = token.state == TokenState.RUNNING and not any(claim.token is token for claim in run.batch.claims)
    if is_calling and entry:
        run.remember({"interrupted": run.memory.get("interrupted", {}) | {token.visit: entry}})
        return
    _close(run, token, entry)


def _close(run: Run, token: Token, entry: CompletedCall | None) -> None:
    """Put the token's last attempt into the history, list what it leaves to undo, and remove it."""
    report = token.report or {}
    has_succeeded = bool(report) and "failure" not in report
    if report:
        run.note(Kind.SUCCEEDED if has_succeeded else Kind.FAILED, token.step, **reports.record_attempt(run, token))
    if "left" in report or "mismatch" in token.data:
        # The call failed as it stored its result, so it may well have done its work.
        undos.mark_unknown(run, token, report.get("left", {}))
    if entry and (left := _left_to_undo(token, entry, has_succeeded=has_succeeded)):
        undos.add(run, left)
    if "external" in token.data and not report:
        run.remember({"unanswered": run.memory.get("unanswered", {}) | {token.visit: token.step}})
    run.close_visit(token, Resolution.CANCELLED)
    run.drop(token)


def _left_to_undo(token: Token, entry: CompletedCall, *, has_succeeded: bool) -> CompletedCall | None:
    report = token.report or {}
    if "undoes" in token.data:
        return None if has_succeeded else entry
    if has_succeeded:
        return None if report.get("outcome") == "skipped" else undos.with_vars(entry, report.get("vars", {}))
    if "unknown" in token.data:
        return {**undos.with_vars(entry, token.data["unknown"]), "unknown": True}
    return None


def _owe_all(run: Run) -> None:
    run.remember(
        {
            "undo": [entry | {"owed": True} for entry in run.memory.get("undo", ())],
            "interrupted": {
                visit: entry | {"owed": True} for visit, entry in run.memory.get("interrupted", {}).items()
            },
        }
    )


def _begin_undoing(run: Run) -> None:
    """Undos go latest first, so they wait for the calls that are under way."""
    if any(is_winding_down(run, token) for token in run.tokens):
        return
    if then := run.memory.get("then"):
        run.remember({"then": None})
        run.spawn(then)
    elif undos.left_for(run, UNDO_STEP):
        run.spawn(UNDO_STEP)
