"""Moves live instances to a newer version of their process."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeVar, cast

from flows.engine.run import Run
from flows.engine.stored_events import wait_of
from flows.exceptions import InvalidInput, WrongState
from flows.language.graph import Process
from flows.models import ProcessDefinition, Token
from flows.models.history import Kind
from flows.operations import definitions
from flows.operations.base import Progress, Result, Target, Targets, actor_of, checked_reason, for_each
from flows.state import CompletedCall, FailedStep, TokenData, TokenState

Note = TypeVar("Note", CompletedCall, FailedStep, TokenData)

_UNBEGUN = (
    TokenState.READY,
    TokenState.RETRYING,
    TokenState.HELD,
    TokenState.LIMITED,
    TokenState.PAUSED,
    TokenState.BEHIND,
    TokenState.STALLED,
)


@dataclass
class MigrationResult(Result):
    #: The reason for each instance that cannot move, by its id.
    refused: dict[int, str] = field(default_factory=dict)


def migrate(
    instances: Targets,
    *,
    version: int | None = None,
    steps: Mapping[str, str] | None = None,
    dry_run: bool = False,
    by: Any = None,
    reason: str = "",
    progress: Progress | None = None,
) -> MigrationResult:
    """Move to `version`, by default the current one. A step keeps its name unless `steps` maps it to another.

    An open incident stays open: retry it afterwards.
    """
    actor, reason, renames = actor_of(by), checked_reason(reason), dict(steps or {})
    refused: dict[int, str] = {}

    @cache
    def destination(name: str) -> ProcessDefinition:
        definition = definitions.find(name, version)
        if unknown := [step for step in renames.values() if step not in definition.graph.steps]:
            raise InvalidInput(f"{definition} has no step named {unknown[0]!r}.")
        known = (
            {step for old in ProcessDefinition.objects.filter(name=name) for step in old.graph.steps} if renames else ()
        )
        if unknown := [step for step in renames if step not in known]:
            raise InvalidInput(f"No version of {name} has a step named {unknown[0]!r}.")
        return definition

    def rename(step: str) -> str:
        return renames.get(step, step)

    def act(target: Target) -> None:
        run = target.run
        definition = destination(run.instance.process)
        if obstacle := _obstacle(run, definition, rename):
            refused[run.instance.pk] = obstacle
            raise WrongState(obstacle)
        if not dry_run:
            run.note(Kind.MIGRATED, actor=actor, message=f"To version {definition.version}. {reason}".strip())
            _move(run, definition, rename)

    result = for_each(instances, act, by, progress)
    return MigrationResult(result.done, result.skipped, refused)


def _obstacle(run: Run, definition: ProcessDefinition, rename: Callable[[str], str]) -> str | None:
    """Return why the instance cannot move to this version, or None if it can."""
    new, version = definition.graph, f"version {definition.version}"
    if not run.instance.is_live:
        return "The instance has already ended."
    # Versions are published in order, so their ids are in order too.
    if run.instance.definition_id >= definition.pk:
        return f"It is already on {version}, or a later one."
    if (new.record.label if new.record else "") != run.instance.record_model:
        return f"Its record is not of the model that {version} runs over."
    if len(run.tokens) > 1 and not new.has_several_tokens:
        return f"It has several paths under way, and {version} has only one."
    for name in run.vars:
        if name not in new.vars:
            return f"It holds the var {name}, which {version} does not declare."
        if run.process.vars.get(name) and not new.vars[name]:
            return f"It holds the secret {name}, which {version} would show."
    for done in [*run.memory.get("undo", ()), *(t.data["undoes"] for t in run.tokens if "undoes" in t.data)]:
        step = new.steps.get(rename(done["step"]))
        if step is None or not step.failure.undo:
            return f"It has completed {done['step']}, which has no undo in {version}."
    return next(filter(None, (_misfit(run, token, new, rename, version) for token in run.tokens)), None)


def _misfit(run: Run, token: Token, new: Process, rename: Callable[[str], str], version: str) -> str | None:
    """Return why the token cannot go on in the new version, or None if it can."""
    was, step = run.step_of(token), new.steps.get(rename(token.step))
    if step is None:
        return f"It is at {token.step}, which {version} does not have. Map that step to one that it has."
    parent = next((other for other in run.tokens if other.visit == token.fork), None)
    if step.fork != (parent and rename(parent.step)) and (parent or not was.fork):
        return f"It is at {token.step}, which lies in another parallel step in {version}."
    if token.state == TokenState.WAITING and was.is_join and set(map(rename, was.branch_names)) != step.branch_names:
        return f"It is inside {token.step}, which has other branches in {version}."
    is_begun = token.state not in _UNBEGUN or token.report or token.data.keys() & {"waitingSince", "undoes", "after"}
    if was.defect is not None:
        fits = step.opens_task if "task" in token.data else not token.report or step.is_call
    else:
        fits = not is_begun or type(step) is type(was)
    return None if fits else f"It has begun {token.step}, which is another kind of step in {version}."


def _move(run: Run, definition: ProcessDefinition, rename: Callable[[str], str]) -> None:
    """Put the instance on the new version, and rename the steps in its tokens and memory."""
    for event in run.batch.inbox.events(run.instance.pk):
        run.batch.inbox.change(event, step=rename(wait_of(run, event)))
    # An event that is being saved right now still names its wait as the old version does.
    waits = [name for name, step in run.process.steps.items() if step.receives_events]
    run.remember({"renamedWaits": {name: rename(name) for name in waits if rename(name) != name}})
    run.instance.definition_id, run.process, run.contents_changed = definition.pk, definition.graph, True
    run.remember({"undo": [_renamed(note, rename) for note in run.memory.get("undo", ())]})
    run.remember({"failed": [_renamed(note, rename) for note in run.memory.get("failed", ())]})
    for token in run.tokens:
        if (name := rename(token.step)) != token.step:
            run.batch.pending.renamed[name].append((run.instance.pk, token.visit))
            token.step = name
        token.data, token.awaits = _renamed(token.data, rename), None
        if not run.step_of(token).is_external:
            token.topic = ""
        # A worker works out anew what its timers, topic, breaker, limit or pause are in this version.
        if token.state in (TokenState.OFFERED, TokenState.HELD, TokenState.LIMITED, TokenState.PAUSED):
            token.topic = ""
            run.set_state(token, TokenState.READY, run.batch.now)
        elif token.state == TokenState.WAITING and not run.step_of(token).is_join:
            token.due = run.batch.now


def _renamed(given: Note, rename: Callable[[str], str]) -> Note:
    """Copy a stored dict that names steps, giving the steps their new names."""
    note: dict[str, Any] = dict(given)
    if "step" in note:
        note["step"] = rename(note["step"])
    if "sideOf" in note:
        note["sideOf"] = [rename(step) for step in note["sideOf"]]
    if "undoes" in note:
        note["undoes"] = _renamed(note["undoes"], rename)
    return cast(Note, note)
