"""User tasks: opening them, and their timers."""

from __future__ import annotations

from typing import Any

from django.contrib.auth import get_user_model
from django.contrib.auth.models import Group

from flows.db.primary import rows_of
from flows.engine.run import Run
from flows.engine.steps import timers
from flows.exceptions import MissingRow
from flows.language.graph import Edge, HumanTask
from flows.models import Token, UserTask
from flows.models.history import Kind
from flows.models.incidents import Resolution
from flows.records.rows import Rows
from flows.state import TokenState


def wait_for_person(run: Run, token: Token, step: HumanTask) -> None:
    """Open the task when the token arrives. When it falls due, fire the task's timers or assign it again."""
    if token.state != TokenState.WAITING:
        already_open = [other for other in run.tokens if other.step == step.name and other.data.get("task")]
        if already_open or step.name in token.data.get("sideOf", ()):
            _come_back(run, token, already_open)
            return
        _open(run, token, step)
    if step.expire and timers.has_fired(run, token, step.expire):
        run.close_visit(token, Resolution.SKIPPED)
        run.leave(token, Edge("expire", step.expire.then), Kind.EXPIRED)
        return
    if step.timeout and timers.has_fired(run, token, step.timeout):
        token.data, token.steps_since_wait = token.data | {"timedOut": True}, 0
        run.note(Kind.TIMED_OUT, step.name, outlet="timeout", target=step.timeout.then or "")
        if step.timeout.then:
            side = run.spawn(step.timeout.then, beside=token, fork=token.fork)
            side.data["sideOf"] = [*side.data.get("sideOf", ()), step.name]
    if token.data.get("abandoned"):
        _assign_anew(run, token, step)
    timers.arm(run, token)


def barring_task(run: Run, step: HumanTask, user: Any) -> UserTask | None:
    """Return a task that the user has completed and that `separate_from` says bars them from this one."""
    completed = UserTask.objects.filter(instance_id=run.instance.pk, completed_by=user, step__in=step.separate_from)
    return completed.first() if step.separate_from else None


def _open(run: Run, token: Token, step: HumanTask) -> None:
    pending = run.batch.pending
    task = {"instance_id": run.instance.pk, "process": run.instance.process, "step": step.name, "visit": token.visit}
    pending.tasks.append(task | _assignment(run, step) | {"created_at": pending.moment})
    timers.begin_waiting(run, token)
    token.keep({"task": True})


def _assign_anew(run: Run, token: Token, step: HumanTask) -> None:
    """Assign the open task again, because whoever had it is gone. Its timers keep running."""
    run.batch.pending.reassigned[token.visit] = _assignment(run, step)
    run.note(Kind.NOTED, step.name, message="Whoever had the task is gone, so it has been assigned anew.")
    token.forget("abandoned")


def _come_back(run: Run, side: Token, at_task: list[Token]) -> None:
    """End a path that has led back to a task, and restart the timeout if that task is still open."""
    for token in at_task:
        if token.state == TokenState.WAITING:
            timers.begin_waiting(run, token)
            token.keep({"timedOut": False})
            timers.arm(run, token)
    run.end_path(side)


def _assignment(run: Run, step: HumanTask) -> dict[str, Any]:
    """Return the task's assignee column if that user may have it, or else its group column."""
    rows = run.batch.rows
    if (user := _assignee(rows, run, step)) and not barring_task(run, step, user):
        return {"assignee_id": user.pk if isinstance(user.pk, int) else str(user.pk)}
    if step.group is None:
        raise MissingRow(f"The task {step.name} has nobody to go to: its assignee is unset, inactive or ruled out.")
    group = rows.once(("group", step.group), lambda: rows_of(Group).filter(name=step.group).first())
    if group is None:
        raise MissingRow(f"There is no group named {step.group!r} for the task {step.name}.")
    return {"group_id": group.pk}


def _assignee(rows: Rows, run: Run, step: HumanTask) -> Any:
    """Follow the step's `assignee` path from the record, and return the user there if they are active."""
    row = run.record if step.assignee else None
    for relation in step.assignee or ():
        row = None if row is None else rows.follow(row, relation)
    return row if isinstance(row, get_user_model()) and row.is_active else None
