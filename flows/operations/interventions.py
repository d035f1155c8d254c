"""What an operator does about a failing step: retry it now, skip it, take its error route, or cancel."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from flows.engine import cancelling, undos
from flows.engine.calls.current import Abort
from flows.engine.calls.retries import Failure, FailureKind
from flows.engine.events import delivery
from flows.engine.run import Run
from flows.exceptions import WrongState
from flows.language.graph import Edge
from flows.models import Token
from flows.models.history import Kind
from flows.models.incidents import Resolution
from flows.operations.base import Progress, Result, Target, Targets, actor_of, checked_reason, for_each
from flows.state import TokenState

FAILING = (TokenState.STALLED, TokenState.RETRYING)
STUCK = (*FAILING, TokenState.HELD, TokenState.LIMITED, TokenState.OFFERED)


def retry(incidents: Targets, *, by: Any = None, reason: str = "", progress: Progress | None = None) -> Result:
    """Queue the failed step, with a fresh set of attempts. A step that is waiting to retry stops waiting."""
    audit = _audit(by, reason)

    def act(target: Target) -> None:
        for token in _tokens(target, FAILING):
            target.run.note(Kind.RETRIED, token.step, **audit)
            revive(target.run, token)

    return for_each(incidents, act, by, progress)


def skip(incidents: Targets, *, by: Any = None, reason: str = "", progress: Progress | None = None) -> Result:
    """Go on as if the failed step were done."""
    audit = _audit(by, reason)

    def act(target: Target) -> None:
        run = target.run
        refusal = "A decision or a parallel step cannot be skipped."
        for token in _tokens(target, STUCK, lambda t: run.step_of(t).is_skippable, refusal):
            run.close_visit(token, Resolution.SKIPPED)
            if "undoes" in token.data:
                run.note(Kind.SKIPPED, token.step, **audit)
                run.arrive(token, token.step)
            else:
                undos.add_if_unknown(run, token)
                run.go_on(token, Kind.SKIPPED, **audit)

    return for_each(incidents, act, by, progress)


def take_error_route(
    incidents: Targets, *, by: Any = None, reason: str = "", progress: Progress | None = None
) -> Result:
    """Give up on the failing step now, and take its `onError`."""
    audit = _audit(by, reason)

    def act(target: Target) -> None:
        run = target.run
        for token in _tokens(target, STUCK, lambda t: error_route(run, t) is not None, "The step has no onError."):
            token.message, token.code = token.message or "An operator gave up on the step.", token.code or 0
            if token.state != TokenState.STALLED:
                run.log_incident(
                    token, Failure(kind=FailureKind.FAULT, message=token.message, code=token.code), routed=True
                )
            run.close_visit(token, Resolution.ROUTED)
            run.remember_failed(token)
            edge = error_route(run, token)
            assert edge is not None
            undos.add_if_unknown(run, token)
            run.leave(token, edge, Kind.ROUTED, **audit)

    return for_each(incidents, act, by, progress)


def cancel(
    instance: Targets, *, undo: bool = False, by: Any = None, reason: str = "", progress: Progress | None = None
) -> Result:
    """End an instance, with its tasks, timers, retries and incidents. With `undo`, its completed calls are undone.

    Either way, a call under way that has an `undo` is allowed to end, and is then undone.
    """
    actor, reason = actor_of(by), checked_reason(reason)

    def act(target: Target) -> None:
        run = target.run
        if not _paths(target):
            raise WrongState("The instance has already ended.")
        if not undo and all(cancelling.is_winding_down(run, token) for token in run.tokens):
            raise WrongState("The instance is already cancelled, and is being undone. To give up on an undo, skip it.")
        if not (run.instance.is_live and delivery.put_off_own(run.instance.pk, Abort(reason, actor=actor, undo=undo))):
            cancelling.cancel(run, reason, actor=actor, undo=undo)

    return for_each(instance, act, by, progress)


def revive(run: Run, token: Token) -> None:
    """Make a stalled or retrying token due now, on the same visit."""
    data = token.data
    if token.state == TokenState.STALLED:
        run.resolve(token, Resolution.RETRIED)
        token.attempts_used, token.steps_since_wait, token.held_since = 0, 0, None
        token.forget("streak", "snoozes", "refused", "conflicts", "waitingSince")
    if "waitingSince" in data:
        run.set_state(token, TokenState.WAITING, run.batch.now)
        token.since = data["waitingSince"]
    else:
        run.set_state(token, TokenState.REPORTED if token.report else TokenState.READY, run.batch.now)


def error_route(run: Run, token: Token) -> Edge | None:
    step = run.step_of(token)
    return Edge("onError", step.failure.on_error) if step.failure.handled else None


def _audit(by: Any, reason: str) -> dict[str, Any]:
    return {"actor": actor_of(by), "message": checked_reason(reason)}


def _paths(target: Target) -> list[Token]:
    """Return the tokens that the target means. Refuses one whose incident is resolved or whose step has moved on."""
    tokens = [token for token in target.run.tokens if target.visit in (None, token.visit)]
    if target.is_open is not None and not (target.is_open and any(t.state == TokenState.STALLED for t in tokens)):
        raise WrongState("The incident is already resolved.")
    if target.visit and not tokens:
        raise WrongState("The step has moved on.")
    return tokens


def _tokens(
    target: Target, states: tuple[TokenState, ...], fits: Callable[[Token], bool] = bool, misfit: str = ""
) -> list[Token]:
    """Return the target's tokens that are in one of `states` and pass `fits`. If none passes, `misfit` says why."""
    tokens = _paths(target)
    failing = [token for token in tokens if token.state in states]
    if target.visit is None:
        # When the target is a whole instance, leave out the steps that wait their turn and have not failed.
        in_line = (TokenState.OFFERED, TokenState.LIMITED)
        failing = [token for token in failing if token.state not in in_line or token.attempts_used]
    if not failing:
        is_held = any(token.state == TokenState.HELD for token in tokens)
        raise WrongState("It is held by an open breaker." if is_held else "The instance has no failing step.")
    if states is STUCK and any(cancelling.is_interrupted(target.run, token) for token in failing):
        raise WrongState("The instance is cancelled, so this step cannot go on. Retry it.")
    fitting = [token for token in failing if fits(token)]
    if not fitting:
        raise WrongState(misfit)
    return fitting
