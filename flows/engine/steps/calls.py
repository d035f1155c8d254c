"""Starts a call step: claims it, offers it to external workers, or has it wait for its breaker or its limit."""

from __future__ import annotations

from dataclasses import replace

from flows import state
from flows.db.primary import nonce
from flows.engine import undos
from flows.engine.calls import breakers
from flows.engine.calls.capacity import SUSPECTS, callee_of
from flows.engine.calls.claims import Claim
from flows.engine.calls.retries import FailureKind
from flows.engine.limits import rules
from flows.engine.run import Run
from flows.exceptions import MissingCode
from flows.language.graph import UNDO_STEP, Call, Compensate, DelegateCall, FieldValue, Limit
from flows.models import Token
from flows.state import TokenState


def begin(run: Run, token: Token, call: Call) -> None:
    """Claim the call if its breaker, its limit and this batch allow. Otherwise leave the token waiting."""
    batch = run.batch
    lacks = None if call.is_external else _lacks_room(run, token, call)
    may_claim = (batch.room > 0 and call.topic in batch.topics) if call.is_external else lacks is None
    allowance = _allowance(run, token, call.limit) if call.limit else ""
    if token.allowance != allowance or (allowance and batch.slots.is_held_back(allowance)):
        token.allowance = ""
    lacks_slot = token.allowance != allowance
    may_claim = may_claim and not lacks_slot
    is_probe = passes_breaker = False
    if (name := call.failure.breaker) and (breaker := batch.admission.open_breaker(name)):
        if until := breakers.held_until(breaker, token, batch.now):
            token.breaker = name
            run.set_state(token, TokenState.HELD, until)
            return
        passes_breaker = breaker.is_open
        if is_probe := may_claim and passes_breaker and not breakers.has_given_up(breaker, token, batch.now):
            breakers.take_probe(breaker, token, batch.now)
    if may_claim:
        _claim(run, token, call, is_probe=is_probe, passes_breaker=passes_breaker)
    elif lacks_slot:
        _wait_for_slot(run, token, call, allowance)
    elif call.is_external:
        token.topic = call.topic
        if token.state != TokenState.OFFERED:
            run.set_state(token, TokenState.OFFERED, None)
        token.due = token.blocked_since = None
    else:
        # It keeps its due time, and so its place in line.
        run.set_state(token, TokenState.READY, token.due)
        token.queue = state.queue_name(run.instance.process, lacks or callee_of(call))


def compensate(run: Run, token: Token, step: Compensate) -> None:
    """Begin the next undo call, or leave the step when there is none."""
    if has_undo_left(run, token):
        begin(run, token, undo_call(run, token))
    elif step.name == UNDO_STEP:
        run.drop(token)
    else:
        run.go_on(token, message="Nothing is left to undo.")


def has_undo_left(run: Run, token: Token) -> bool:
    return "undoes" in token.data or bool(undos.left_for(run, token.step))


def call_of(run: Run, token: Token) -> Call:
    """Return the call that the token is making: its step, or at a `compensate` step the current undo."""
    if defect := run.step_of(token).defect:
        raise MissingCode(defect)
    return run.process.steps_of(Call).get(token.step) or undo_call(run, token)


def undo_call(run: Run, token: Token) -> DelegateCall:
    """Return the undo call that the token is making, taking the latest completed call if it has none yet."""
    if "undoes" not in token.data:
        undos.take_latest(run, token)
    name = token.data["undoes"]["step"]
    if defect := run.process.steps[name].defect:
        raise MissingCode(defect)
    undone = run.process.steps_of(Call)[name]
    assert undone.failure.undo
    return DelegateCall(
        name=token.step,
        line=undone.line,
        delegate=undone.failure.undo,
        fields=undone.fields,
        limit=undone.limit,
        failure=replace(undone.failure, handled=False, on_error=None, catch={}, undo=None),
    )


def _allowance(run: Run, token: Token, limit: Limit) -> str:
    if rules.named(limit.name) is None:
        raise MissingCode(f'There is no limit {limit.name!r} in FLOWS["LIMITS"].')
    key, undone = limit.key, token.data.get("undoes")
    held = undone.get("vars", {}) if undone else {}
    value = run.read(key.path) if isinstance(key, FieldValue) else key and key.read({**run.vars, **held})
    return rules.allowance_of(limit.name, value)


def _wait_for_slot(run: Run, token: Token, call: Call, allowance: str) -> None:
    """Put the token in the allowance's line. A retry keeps its place, and a fan-out goes to the back each time."""
    run.set_state(token, TokenState.LIMITED, None)
    token.allowance, token.topic = allowance, call.topic
    if token.limited_since is None or call.is_limited_by_row:
        token.limited_since = run.batch.now
    run.batch.slots.awaited.add(allowance)


def _lacks_room(run: Run, token: Token, call: Call) -> str | None:
    """The callee that the token must queue for, or None if the batch can claim the call."""
    batch, callee = run.batch, callee_of(call)
    if (most := token.data.get("suspect")) and not (batch.capacity.room(SUSPECTS) and _suspects(run) < most):
        return SUSPECTS
    # Two calls cannot share the record's object, so another branch's call is left to the next batch.
    is_second = bool(batch.claims) and batch.claims[-1].instance is run.instance
    return callee if is_second or not batch.capacity.room(callee) else None


def _suspects(run: Run) -> int:
    return sum("suspect" in claim.token.data for claim in run.batch.claims)


def _lease(run: Run, token: Token, time_limit: float) -> float:
    """Above READ COMMITTED a renewal would conflict with the call's own report, so the lease covers the whole call."""
    has_conflicted = token.data.get("streak", ("", 0))[0] == FailureKind.CONFLICT
    return run.batch.settings.lease + (time_limit if has_conflicted or run.batch.is_strict else 0)


def _claim(run: Run, token: Token, call: Call, *, is_probe: bool, passes_breaker: bool) -> None:
    """Set the token running under a new claim and lease, and add the claim to the batch."""
    batch, was_due = run.batch, token.due or run.batch.now
    limit = call.failure.time_limit.seconds if call.failure.time_limit else batch.settings.time_limit
    if call.is_external:
        token.topic = call.topic
        run.set_state(token, TokenState.RUNNING, batch.now + batch.topics[call.topic])
        batch.room -= 1
    else:
        run.set_state(token, TokenState.RUNNING, batch.now + _lease(run, token, limit))
        batch.capacity.take(callee_of(call), run.instance.process)
        if most := token.data.get("suspect"):
            batch.capacity.suspects = min(batch.capacity.suspects - 1, most - 1 - _suspects(run))
    token.claim = nonce()
    if token.allowance:
        token.keep({"slot": (token.claim, batch.now + limit)})
    batch.claims.append(
        Claim(
            instance=run.instance,
            process=run.process,
            token=token,
            call=call,
            record=run.record,
            settings=batch.settings,
            time_limit=limit,
            was_due=was_due,
            is_probe=is_probe,
            passes_breaker=passes_breaker,
        )
    )
