"""What a person does with a task: claim it, release it, complete it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from django.core.exceptions import ValidationError

from errorcodes import assign_codes
from flows.engine import cancelling, interpreter
from flows.engine.batch import Batch
from flows.engine.run import Run
from flows.engine.steps import timers, writes
from flows.engine.steps.tasks import barring_task
from flows.engine.stored_events import drop_early_events
from flows.exceptions import InvalidInput, MissingCode, NotPermitted, WrongState
from flows.language.graph import Event, HumanTask
from flows.models import Token, UserTask
from flows.models.history import Kind
from flows.operations.base import actor_of, batch_by
from flows.records import entries
from flows.state import TokenState

_UPDATE = frozenset({Event.UPDATE})


class InvalidValues(InvalidInput):
    """A task's form was filled in wrongly. `errors` holds the messages by field name."""

    def __init__(self, errors: Mapping[str, list[str]]) -> None:
        super().__init__(" ".join(f"{name}: {' '.join(messages)}" for name, messages in errors.items()))
        self.errors = errors
        self.details = [{"field": name, "message": text} for name, messages in errors.items() for text in messages]


@assign_codes()
def complete_task(
    task: UserTask, user: Any, action: str | None = None, values: Mapping[str, Any] | None = None
) -> UserTask:
    """Store the values, and run the setters and decisions that follow. If a gate refuses, nothing is stored."""
    with batch_by(user) as batch:
        run, token, step, stored = _lock(batch, task, user, with_record=True)
        aborted = cancelling.abort_if_due(run)
        if not aborted:
            if timers.has_fired(run, token, step.expire):
                raise WrongState("The task has expired.")
            action = _checked_action(step, action)
            _edit(run, step, values or {})
            said = writes.apply(run, token, step.setter) if step.setter else ""
            run.set_action(action)
            drop_early_events(run, token)
            token.steps_since_wait = 0
            # A receiver may have cancelled the instance.
            if run.has(token):
                run.go_on(token, Kind.COMPLETED, actor=actor_of(user), message=": ".join(filter(None, [action, said])))
            stored.state, stored.action = UserTask.State.COMPLETED, action or ""
            stored.completed_by, stored.closed_at = user, batch.pending.moment
            stored.save()
            interpreter.execute(run)
    if aborted:
        # Raised outside the transaction, so that the cancellation is committed.
        raise WrongState("The task has been withdrawn: its process no longer applies to the record.")
    return stored


def claim_task(task: UserTask, user: Any) -> UserTask:
    """Take the task, so that it leaves the others' inboxes."""
    with batch_by(user) as batch:
        run, _token, _step, stored = _lock(batch, task, user, with_record=False)
        if stored.claimed_by_id is None:
            stored.claimed_by = user
            stored.save(update_fields=["claimed_by"])
            run.note(Kind.CLAIMED, stored.step, actor=actor_of(user))
    return stored


def release_task(task: UserTask, user: Any) -> UserTask:
    """Give up one's claim. A superuser may release anyone's."""
    with batch_by(user) as batch:
        run, stored = _lock_open(batch, task, user, with_record=False)
        if stored.claimed_by_id is not None:
            if stored.claimed_by_id != user.pk and not getattr(user, "is_superuser", False):
                raise WrongState("Someone else has claimed the task.")
            stored.claimed_by = None
            stored.save(update_fields=["claimed_by"])
            run.note(Kind.RELEASED, stored.step, actor=actor_of(user))
    return stored


def _lock_open(batch: Batch, task: UserTask, user: Any, *, with_record: bool) -> tuple[Run, UserTask]:
    """Lock the task's instance, and refuse a task that is closed or is not the user's."""
    runs = batch.lock([task.instance_id], with_records=with_record)
    stored = UserTask.objects.assigned_to(user).filter(pk=task.pk).first()
    if stored is None or not runs:
        raise NotPermitted("The task is not assigned to you, or to one of your groups.")
    if stored.state != UserTask.State.OPEN:
        raise WrongState(f"The task has already been {stored.state}.")
    return runs[0], stored


def _lock(batch: Batch, task: UserTask, user: Any, *, with_record: bool) -> tuple[Run, Token, HumanTask, UserTask]:
    """Like `_lock_open`, and also refuse a task that the user cannot work on now."""
    run, stored = _lock_open(batch, task, user, with_record=with_record)
    token = next(token for token in run.tokens if token.visit == stored.visit)
    step = run.process.steps_of(HumanTask).get(token.step)
    if run.process.defect or step is None:
        raise MissingCode(run.process.defect or run.step_of(token).defect or "The step is no longer a user task.")
    if token.state != TokenState.WAITING:
        raise WrongState("The task's step has an open incident.")
    if stored.claimed_by_id not in (None, user.pk):
        raise WrongState("Someone else has claimed the task.")
    if earlier := barring_task(run, step, user):
        raise NotPermitted(f"You completed {earlier.step}, so someone else must do {step.name}.")
    return run, token, step, stored


def _checked_action(step: HumanTask, action: str | None) -> str | None:
    offered = step.form.actions if step.form else ()
    if not action and len(offered) <= 1:
        return offered[0] if offered else None
    if action not in offered:
        raise InvalidInput(
            f"Choose one of the actions {', '.join(offered)}." if offered else "The task has no actions."
        )
    return action


def _edit(run: Run, step: HumanTask, values: Mapping[str, Any]) -> None:
    """Validate the form's values, and write those that changed to the record."""
    editable = {_plain(name): f for f in (step.form.editable if step.form else ()) for name in (f.name, f.attname)}
    record = run.record
    changes, errors = {}, {}
    for name, value in values.items():
        try:
            if record is None or (field := editable.get(_plain(name))) is None:
                raise ValidationError("The task's form does not let you edit this.")
            if (cleaned := entries.cleaned(field, value, record)) != getattr(record, field.attname):
                changes[field] = cleaned
        except ValidationError as error:
            errors[name[:100].encode(errors="replace").decode()] = error.messages
    if errors:
        raise InvalidValues(errors)
    if changes and record is not None:
        writes.write(run.batch, run.instance, record, changes, _UPDATE)


def _plain(name: str) -> str:
    return name.replace("_", "").lower()
