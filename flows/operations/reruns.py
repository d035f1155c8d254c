"""Runs an instance that ended on an error route again, from the step that failed."""

from __future__ import annotations

from typing import Any

from flows.engine.run import Run
from flows.exceptions import WrongState
from flows.language.graph import Node, Process, Route
from flows.models.history import Kind
from flows.models.instances import State
from flows.operations.base import Progress, Result, Target, Targets, actor_of, checked_reason, for_each
from flows.state import FailedStep, TokenState


def rerun(instances: Targets, *, by: Any = None, reason: str = "", progress: Progress | None = None) -> Result:
    """Run each instance again from its failed step, under the same idempotency key, in every branch that failed."""
    actor, reason = actor_of(by), checked_reason(reason)

    def act(target: Target) -> None:
        run = target.run
        if run.instance.state != State.COMPLETED or not run.memory.get("failed"):
            raise WrongState("The instance did not end on an error route.")
        if run.memory.get("compensated"):
            raise WrongState("The instance has compensated: what came before the failed step has been undone.")
        origins = _origins(run.process, run.memory["failed"])
        erased = frozenset(run.memory.get("erased", ()))
        if missing := [name for origin in origins for name in _needed(run.process, origin["step"], erased)]:
            raise WrongState(f"It needs the secret {missing[0]}, which was erased when the instance ended.")
        run.instance.state, run.instance.ended_at = State.RUNNING.value, None
        run.remember({"failed": []})
        for origin in origins:
            run.note(Kind.RERUN, origin["step"], actor=actor, message=reason)
            token = run.spawn(origin["step"], fork=_join_of(run, origin["step"]))
            token.visit, token.attempts = origin["visit"], origin["attempts"]
            if "sideOf" in origin:
                token.data = {"sideOf": origin["sideOf"]}
            if "mailed" in origin:
                token.keep({"mailed": origin["mailed"]})
        run.batch.pending.rerun_instances.append(run.instance.pk)

    return for_each(instances, act, by, progress)


def _join_of(run: Run, step: str) -> str:
    """Return the visit of the `parallel` around the step, first making it wait again so that what follows it runs."""
    fork = run.process.steps[step].fork
    if fork is None:
        return ""
    join = next((token for token in run.tokens if token.step == fork), None)
    if join is None:
        join = run.spawn(fork, fork=_join_of(run, fork))
        run.set_state(join, TokenState.WAITING, None)
    return join.visit


def _origins(process: Process, failures: list[FailedStep]) -> list[FailedStep]:
    """The failures that are not downstream of an earlier one."""
    origins: list[FailedStep] = []
    for failure in failures:
        if any(failure["step"] in _reach(process, origin["step"]) for origin in origins):
            continue
        if failure["step"] not in process.steps:
            raise WrongState("The failed step is not in the version that the instance has been migrated to.")
        origins.append(failure)
    return origins


def _needed(process: Process, start: str, erased: frozenset[str]) -> list[str]:
    """The erased secrets that a step uses before another has produced them anew."""
    return [
        name
        for name in sorted(erased)
        if any(name in (process.steps[step].uses or ()) for step in _reach(process, start, until_produced=name))
    ]


def _reach(process: Process, start: str, until_produced: str | None = None) -> set[str]:
    """Return the steps that can be reached from `start`, stopping where the var `until_produced` is produced."""
    reached, frontier = {start}, [start]
    while frontier:
        step = process.steps[frontier.pop()]
        for edge in step.edges():
            has_produced = edge.outlet == "next" and until_produced in (step.produces or ())
            target = edge.target or _after_join(process, step)
            if target and target not in reached and not has_produced:
                reached.add(target)
                frontier.append(target)
    return reached


def _after_join(process: Process, step: Node) -> Route:
    """Return the step that follows the `parallel` around this one, if any."""
    while step.fork:
        step = process.steps[step.fork]
        if step.next:
            return step.next
    return None
