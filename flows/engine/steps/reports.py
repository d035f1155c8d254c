"""Reads a call's report: the attempt goes into the history, and the token goes on, waits to retry, or stalls."""

from __future__ import annotations

import random
from dataclasses import replace
from typing import Any

from django.db.models import Model

from errorcodes import EngineError
from flows import signals
from flows.db import clock
from flows.engine import undos
from flows.engine.calls import failures, retries, timeouts
from flows.engine.calls.retries import Failure, FailureKind, Next
from flows.engine.run import Run
from flows.engine.settings import Settings
from flows.engine.steps import calls, writes
from flows.exceptions import WorkerLost
from flows.language.graph import Call, Edge
from flows.models import ProcessInstance, Token
from flows.models.history import Kind
from flows.records import events
from flows.state import Report, TokenState

#: The first group of suspects is as large as a worker allows.
_ANY_GROUP = 1_000_000
# Not the shared generator, which users' code may seed and forked workers would share.
_chance = random.SystemRandom()


def judge(
    instance: ProcessInstance, token: Token, call: Call, failure: Failure, settings: Settings, *, is_probe: bool
) -> Next | Edge:
    """Decide what follows this failure of the token's call, by `retries.judge`."""
    streak, snoozes = _streak(token, failure), token.data.get("snoozes")
    return retries.judge(
        failure,
        call.failure,
        default=settings.default_retry,
        used=token.attempts_used,
        streak=streak,
        snoozed=clock.now() + instance.skipped_seconds - snoozes[1] if snoozes else 0,
        is_probe=is_probe,
    )


def failed(failure: Failure, duration: float | None, *, is_probe: bool = False) -> Report:
    """Build the report of a failed attempt."""
    return {"failure": failure.stored(), "duration": duration, "probe": is_probe}


def read(run: Run, token: Token) -> None:
    """Act on the token's report: go on after a success, or apply the failure policy."""
    call, report = calls.call_of(run, token), token.report
    assert report is not None
    # First, so that the report is still there if this fails: the call must not be made again.
    _write_outcome(run, call, report)
    if not run.has(token):
        return
    details = record_attempt(run, token)
    token.report = None
    if "lost" in token.data and report["duration"] is not None:
        # The call has returned, so it is not what killed a worker.
        token.forget("lost", "suspect")
    if "failure" in report:
        _after_failure(run, token, call, report, details)
        return
    if "undoes" in token.data:
        run.note(Kind.SUCCEEDED, token.step, **details)
        run.arrive(token, token.step)
        return
    if call.failure.undo and report.get("outcome") != "skipped":
        undos.add(run, undos.entry_for(run, token))
    run.go_on(token, Kind.SUCCEEDED, **details)


def record_attempt(run: Run, token: Token) -> dict[str, Any]:
    """Count the attempt that the token reports, store its vars, and return the details for its history entry."""
    report = token.report
    assert report is not None
    failure, duration = report.get("failure"), report["duration"]
    run.batch.pending.count_attempt(
        run.instance.process, token.step, failure["code"] if failure else None, duration or 0
    )
    run.set_vars(report.get("vars", {}))
    details = {"attempt": token.attempts + 1, "duration": duration, "at": clock.moment(report["at"])}
    message = failure["message"] if failure else report.get("note", "")
    if undone := token.data.get("undoes"):
        message = f"Undo of {undone['step']}: {message}" if message else f"Undid {undone['step']}."
    if failure:
        details["code"] = failure["code"]
    if report.get("unknown"):
        undos.mark_unknown(run, token, report["left"])
    return details | {"message": message, "actor": report.get("worker", "")}


def lease_ended(run: Run, token: Token) -> None:
    """Handle a running token whose lease has expired.

    Any of a lost worker's calls may have killed it. They run again as they were, and those that are lost again run in
    groups of half the size each time. Only one that was alone in its group is charged with the death. An external
    worker's expired lock counts at once.
    """
    call = calls.call_of(run, token)
    undos.mark_unknown(run, token, {})
    lost: EngineError
    if call.is_external:
        limit = call.failure.time_limit
        is_at_limit = limit and (token.due or 0) >= token.since + limit.seconds - 0.001
        lost = timeouts.exceeded(limit.seconds) if limit and is_at_limit else WorkerLost("The worker's lock ran out.")
    elif (group := token.data.get("suspect")) == 1:
        lost = WorkerLost("The worker died or stopped during the attempt.")
    else:
        run.note(Kind.NOTED, token.step, message="Its worker was lost. The step runs again.")
        if group or token.data.get("lost"):
            token.keep({"suspect": (group + 1) // 2 if group else _ANY_GROUP})
        token.keep({"lost": True})
        run.set_state(token, TokenState.READY, token.due)
        run.arrivals.append(token)
        return
    token.report = failed(failures.describe(lost), None) | {"at": run.batch.now}
    run.set_state(token, TokenState.REPORTED, run.batch.now)
    read(run, token)


def _after_failure(run: Run, token: Token, call: Call, report: Report, details: dict[str, Any]) -> None:
    """Record a failed attempt, then rerun the call, schedule its retry, take its error route, or stall."""
    failure = Failure.restore(report["failure"])
    verdict = judge(run.instance, token, call, failure, run.batch.settings, is_probe=report["probe"])
    token.keep({"streak": (failure.kind, _streak(token, failure))})
    token.code, token.message = failure.code, failure.message
    is_final = verdict not in retries.CALLS_AGAIN
    run.batch.pending.announce(
        signals.step_failed,
        instance=run.instance,
        step=token.step,
        attempt=details["attempt"],
        message=failure.message,
        code=failure.code,
        final=is_final,
    )
    if is_final and call.failure_event and (record := _stored_record(run)):
        run.batch.record_events += events.of_write(record, frozenset({call.failure_event}), origin=run.instance.pk)
    if verdict not in (Next.RERUN, Next.SNOOZE):
        token.attempts, token.attempts_used = token.attempts + 1, token.attempts_used + 1
    if isinstance(verdict, Edge):
        if failure.kind != FailureKind.BUSINESS:
            run.log_incident(token, failure, routed=True)
            run.remember_failed(token)
        undos.add_if_unknown(run, token)
        run.leave(token, verdict, Kind.FAILED, **details)
        return
    run.note(Kind.FAILED, token.step, **details)
    if verdict is Next.RERUN:
        run.set_state(token, TokenState.READY, run.batch.now)
        run.arrivals.append(token)
    elif verdict is Next.SNOOZE:
        earlier, first = token.data.get("snoozes", (0, report["at"] + run.instance.skipped_seconds))
        token.keep({"snoozes": (earlier + 1, first)})
        run.set_state(token, TokenState.RETRYING, retries.snooze_ends(failure, earlier=earlier, failed_at=report["at"]))
    elif verdict is Next.RETRY:
        due = retries.next_attempt_at(
            failure,
            call.failure,
            default=run.batch.settings.default_retry,
            used=token.attempts_used,
            failed_at=report["at"],
            chance=_chance.random(),
        )
        run.set_state(token, TokenState.RETRYING, due)
    elif failure.kind == FailureKind.BUSINESS:
        run.stall(token, replace(failure, message=f"Nothing catches the business error {failure.message}"))
    else:
        run.stall(token, failure)


def _streak(token: Token, failure: Failure) -> int:
    """Count the failures of this kind in a row, this one included."""
    kind, length = token.data.get("streak", (None, 0))
    return length + 1 if kind == failure.kind else 1


def _write_outcome(run: Run, call: Call, report: Report) -> None:
    """Write how the attempt ended to the step's outcome column, if it has one."""
    if (column := call.outcome_column) and (record := _stored_record(run)):
        outcome = f"failed: {report['failure']['message']}" if "failure" in report else report.get("outcome", "sent")
        writes.write(run.batch, run.instance, record, {column: failures.cut(outcome, column.max_length)})


def _stored_record(run: Run) -> Model | None:
    return None if "snapshot" in run.memory else run.record
