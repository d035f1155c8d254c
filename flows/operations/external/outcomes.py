"""Ends an external attempt with a success, a business error or a failure, and sets a task's retries."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from django.db import Error as DatabaseError

from errorcodes import EngineError
from flows.engine import cancelling, interpreter, variables
from flows.engine.calls import breakers, failures
from flows.engine.calls.retries import Failure, FailureKind
from flows.engine.run import Run
from flows.engine.steps import reports
from flows.exceptions import BusinessError, ClaimLost, NotFound, WrongState
from flows.models import ProcessInstance
from flows.models.history import Kind
from flows.operations import interventions
from flows.operations.base import actor_of, batch_by
from flows.operations.external import tasks
from flows.operations.external.tasks import Task, TaskId
from flows.state import Report, TokenState

logger = logging.getLogger("flows")

#: Given the task and the secrets to keep out of any text, it says what went wrong, if anything did.
_Verdict = Callable[[Task, list[Any]], Failure | None]


@dataclass(frozen=True, kw_only=True)
class Values:
    """What a worker sends with its answer."""

    #: The step must produce each of these.
    vars: Mapping[str, Any] = field(default_factory=dict)
    #: Local variables. Only those that the step produces are kept.
    local: Mapping[str, Any] = field(default_factory=dict)
    #: Names that the steps which follow in this request may read, and that are not stored.
    transient: frozenset[str] = frozenset()


def complete(task_id: str, worker: str, values: Values, *, by: Any = None) -> None:
    """Complete the task, and run the setters and decisions that follow.

    If one of those is refused, nothing is stored and the worker keeps its lock.
    """
    _report(task_id, worker, values, lambda task, secrets: None, by)


def business_error(task_id: str, worker: str, values: Values, *, name: str, message: str, by: Any = None) -> None:
    _report(task_id, worker, values, lambda task, secrets: failures.describe(BusinessError(name, message), secrets), by)


def fail(
    task_id: str,
    worker: str,
    values: Values,
    *,
    message: str = "",
    details: str | None = None,
    retries: int | None = None,
    delay: float = 0,
    by: Any = None,
) -> None:
    """Report a failed attempt.

    `retries` and `delay` apply if the step has no `retry` or `onError`. Otherwise only `retries=0` has an effect.
    """

    def verdict(task: Task, secrets: list[Any]) -> Failure:
        if details is not None:
            task.note(details=failures.clean(details, secrets, failures.TRACEBACK_LENGTH))
        said = failures.clean(message, secrets) or f"Worker {worker} reported a failure, and gave no message."
        code = failures.describe(EngineError(said)).code
        failure = Failure(kind=FailureKind.FAULT, message=said, code=code, traceback=task.notes.details)
        if task.notes.is_probe or (task.keeps_own_count and retries != 0):
            return failure
        task.note(retries=retries)
        return (
            replace(failure, retries=retries, delay=delay) if retries else replace(failure, kind=FailureKind.PERMANENT)
        )

    try:
        _report(task_id, worker, values, verdict, by)
    except EngineError:
        # A failure must be recorded even if its route is refused. A worker then takes the route, and opens an incident.
        _report(task_id, worker, values, verdict, by, one_step=True)


def set_retries(task_ids: Sequence[str], retries: int, *, by: Any = None) -> None:
    """Set the retries of all these tasks, or of none. Raising the count from 0 retries an incident, and 0 opens one."""
    wanted = [TaskId.parse(task_id) for task_id in task_ids]
    with batch_by(by) as batch:
        batch.lock({task_id.instance for task_id in wanted}, with_records=False)
        for task_id in {task_id.visit: task_id for task_id in wanted}.values():
            if not (found := tasks.at_visit(batch, task_id)):
                raise NotFound(tasks.missing(task_id))
            _set_retries(*found, retries, actor_of(by))


def _set_retries(run: Run, task: Task, retries: int, actor: str) -> None:
    token = task.token
    if token.state == TokenState.STALLED:
        if retries:
            run.note(Kind.RETRIED, token.step, actor=actor)
            interventions.revive(run, token)
    elif not retries:
        if task.is_claimed:
            raise WrongState(f"External task {task.id} is locked. Unlock it before setting its retries to 0.")
        message = f"{actor or 'The application'} set the task's retries to 0."
        run.stall(token, Failure(kind=FailureKind.PERMANENT, message=message, code=0))
    elif task.keeps_own_count:
        raise WrongState(f"The step {token.step} declares `retry` or `onError`, and so keeps its own count.")
    task.note(retries=retries)


def _report(text_id: str, worker: str, values: Values, verdict: _Verdict, by: Any, *, one_step: bool = False) -> None:
    """Store the worker's answer as the token's report, and run the steps that follow in the same transaction."""
    task_id = TaskId.parse(text_id)
    try:
        _store(task_id, worker, values, verdict, by, one_step=one_step)
    except ClaimLost:
        _note_late(task_id, worker, by)
        raise


def _note_late(task_id: TaskId, worker: str, by: Any) -> None:
    """Put the first answer to a task that an abort has withdrawn into the history."""
    with batch_by(by) as batch:
        for run in batch.lock([task_id.instance], with_records=False):
            unanswered = dict(run.memory.get("unanswered", {}))
            if step := unanswered.pop(task_id.visit, None):
                run.remember({"unanswered": unanswered})
                message = "Its worker answered after the instance had ended. The answer was refused."
                run.note(Kind.NOTED, step, actor=worker, message=message)


def _store(task_id: TaskId, worker: str, values: Values, verdict: _Verdict, by: Any, *, one_step: bool) -> None:
    with batch_by(by) as batch:
        run, task = tasks.held_by(batch, task_id, worker, with_record=True)
        cancelling.abort_if_due(run)
        aborted = not run.has(task.token)
        if not aborted:
            token, before = task.token, dict(run.vars)
            produced = _produced(task, values)
            failure = verdict(task, run.secrets + variables.secrets(run.process, produced))
            notes, breaker, duration = task.notes, task.call.failure.breaker, max(batch.now - token.since, 0)
            outcome: Report = (
                reports.failed(failure, duration, is_probe=notes.is_probe) if failure else {"duration": duration}
            )
            token.report = outcome | {"at": batch.now, "vars": produced, "worker": worker}
            token.steps_since_wait = 0
            run.set_state(token, TokenState.REPORTED, batch.now)
            interpreter.execute(run, [token], one_step=one_step)
            _restore(run, before, values.transient)
    if aborted:
        # Raised outside the transaction, so that the cancellation is committed.
        raise tasks.lost(task_id)
    if breaker:
        _update_breaker(breaker, failure, run.instance, notes)


def _produced(task: Task, values: Values) -> dict[str, Any]:
    """Check and return the vars in the answer that the step may set."""
    allowed = task.call.produces or frozenset()
    given = {name: value for name, value in values.local.items() if name in allowed}
    given |= {name: value for name, value in values.vars.items() if name in allowed or name not in values.transient}
    return variables.checked(task.process, given, held=task.instance.vars, allowed=allowed) if given else {}


def _restore(run: Run, before: Mapping[str, Any], names: frozenset[str]) -> None:
    """Put these transient vars back as they were before the answer."""
    if names:
        kept = {name: value for name, value in run.vars.items() if name not in names}
        run.instance.vars = kept | {name: before[name] for name in names if name in before and name in run.vars}
        run.erase_from_undos(names - before.keys())


def _update_breaker(name: str, failure: Failure | None, instance: ProcessInstance, notes: tasks.Notes) -> None:
    try:
        if failure is None:
            if (breaker := breakers.look_up(name)) and breaker.failures:
                breakers.record_success(name, went_through_open=notes.passes_breaker)
        elif failure.kind != FailureKind.BUSINESS:
            # Workers count down to `retries: 0` by habit, so that too counts against the dependency.
            breakers.record_failure(name, replace(failure, kind=FailureKind.FAULT), instance, is_probe=notes.is_probe)
    except DatabaseError:
        # The answer is stored, and the worker must not be told otherwise.
        logger.exception("Breaker %s could not be told of an external attempt.", name)
