"""User tasks: opening them, and their timers."""

from __future__ import annotations

from typing import Any

from django.contrib.auth import get_user_model
from django.contrib.auth.models import Group

from flows.engine.run import Run
from flows.engine.steps import timers
from flows.exceptions import MissingRow
from flows.language.graph import Edge, HumanTask
from flows.models import Token
from flows.models.base import rows_of
from flows.models.history import Kind
from flows.models.incidents import Resolution
from flows.models.tokens import TokenState
from flows.records.rows import Rows


def wait_for_person(run: Run, token: Token, step: HumanTask) -> None:
    if token.state != TokenState.WAITING:
        if already_open := [held for held in run.tokens if held.step == step.name and held.data.get("task")]:
            _reopen(run, already_open[0], arriving=token)
            return
        _open(run, token, step)
    if step.expire and timers.has_fired(run, token, step.expire):
        run.release(token, Resolution.SKIPPED)
        run.leave(token, Edge("expire", step.expire.then), Kind.EXPIRED)
        return
    if step.timeout and timers.has_fired(run, token, step.timeout):
        token.data, token.moves = token.data | {"timedOut": True}, 0
        run.note(Kind.TIMED_OUT, step.name, outlet="timeout", target=step.timeout.then or "")
        if step.timeout.then:
            run.spawn(step.timeout.then, beside=token, fork=token.fork)
    timers.arm(run, token)


def _open(run: Run, token: Token, step: HumanTask) -> None:
    journal = run.batch.journal
    task = {"instance_id": run.instance.pk, "process": run.instance.process, "step": step.name, "visit": token.visit}
    journal.tasks.append(task | _assignment(run, step) | {"created_at": journal.moment})
    timers.begin_waiting(run, token)
    token.data = token.data | {"task": True}


def _reopen(run: Run, waiting: Token, *, arriving: Token) -> None:
    """A side path has led back to its own task, which stays the one task and starts its timeout anew."""
    if waiting.state == TokenState.WAITING:
        timers.begin_waiting(run, waiting)
        waiting.data = waiting.data | {"timedOut": False}
        timers.arm(run, waiting)
    run.end_path(arriving)


def _assignment(run: Run, step: HumanTask) -> dict[str, Any]:
    rows = run.batch.rows
    if user := _assignee(rows, run, step):
        return {"assignee_id": user.pk if isinstance(user.pk, int) else str(user.pk)}
    if step.group is None:
        raise MissingRow(f"The task {step.name} has nobody to go to: its assignee is unset or inactive.")
    group = rows.once(("group", step.group), lambda: rows_of(Group).filter(name=step.group).first())
    if group is None:
        raise MissingRow(f"There is no group named {step.group!r} for the task {step.name}.")
    return {"group_id": group.pk}


def _assignee(rows: Rows, run: Run, step: HumanTask) -> Any:
    row = run.record if step.assignee else None
    for relation in step.assignee or ():
        row = None if row is None else rows.follow(row, relation)
    return row if isinstance(row, get_user_model()) and row.is_active else None
