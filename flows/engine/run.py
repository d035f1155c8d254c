"""One locked instance in memory, with the operations on its tokens that the step handlers are built from."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any, cast

from django.db.models import Model

from flows import signals, state
from flows.db.primary import nonce
from flows.engine import variables
from flows.engine.calls.retries import Failure
from flows.engine.context import BatchContext
from flows.engine.inbox import repeat_notice
from flows.language.graph import UNDO_NODE, UNDO_STEP, Defective, Edge, Event, Node, Path, Process
from flows.models import ProcessInstance, Token
from flows.models.history import Kind
from flows.models.incidents import Resolution, group_of
from flows.models.instances import Activity, State
from flows.state import CompletedCall, FailedStep, IllegalTransition, InstanceMemory, TokenData, TokenState

_ERROR_OUTLETS = ("onError", "catch")
#: What a path keeps from step to step: the error that routed it, and the tasks whose side path it is.
_CARRIED = ("error", "sideOf")
_ACTIVE = (TokenState.READY, TokenState.RUNNING, TokenState.REPORTED)
_SHORTEST_DELAY, _LONGEST_DELAY = 0.02, 2.0


def lock_delay(waited: float) -> float:
    """How long to wait before trying a lock again, once it has been out of reach for `waited` seconds."""
    return min(max(waited / 4, _SHORTEST_DELAY), _LONGEST_DELAY)


def _without(entry: CompletedCall, names: Collection[str]) -> CompletedCall:
    if "vars" not in entry:
        return entry
    return {**entry, "vars": {name: value for name, value in entry["vars"].items() if name not in names}}


class Run:
    def __init__(self, batch: BatchContext, instance: ProcessInstance, process: Process, tokens: list[Token]) -> None:
        self.batch = batch
        self.instance = instance
        self.process = process
        self.tokens = tokens
        self.record: Model | None = None
        #: Tokens that have reached a step and not yet taken it.
        self.arrivals: list[Token] = []
        #: Whether the instance's vars or memory need writing.
        self.contents_changed = False

    @property
    def vars(self) -> Mapping[str, Any]:
        values: dict[str, Any] = self.instance.vars
        return values

    @property
    def action(self) -> str | None:
        return self.memory.get("action")

    @property
    def memory(self) -> InstanceMemory:
        return self.instance.memory

    @property
    def secrets(self) -> list[Any]:
        interrupted = self.memory.get("interrupted", {}).values()
        return variables.secrets(self.process, self.vars, *(entry.get("vars", {}) for entry in interrupted))

    @property
    def may_go_on(self) -> bool:
        """Whether it is live, or has ended on an error route from which an operator can run it again."""
        return self.instance.is_live or (self.instance.state == State.COMPLETED and "failed" in self.memory)

    def read(self, path: Path) -> Any:
        return self.batch.rows.read(self.record, path)

    def step_of(self, token: Token) -> Node:
        """Return the token's step, or a Defective one if the stored definition can no longer be read."""
        if step := self.process.steps.get(token.step):
            return step
        if token.step == UNDO_STEP:
            return UNDO_NODE
        return Defective(name=token.step, line=1, reason=self.process.defect or "")

    @property
    def has_several_tokens(self) -> bool:
        """Whether it can have more than one. After an abort, a call may end beside the `abortOn` step."""
        return self.process.has_several_tokens or not self.instance.is_live

    def waiting_at(self, step: str) -> list[Token]:
        return [token for token in self.tokens if token.step == step and token.state == TokenState.WAITING]

    def has(self, token: Token) -> bool:
        return any(other is token for other in self.tokens)

    def remember(self, notes: InstanceMemory) -> None:
        """Set these keys of the instance's memory. An empty value removes its key."""
        memory = cast(InstanceMemory, {key: value for key, value in (self.memory | notes).items() if value})
        if memory != self.memory:
            self.instance.memory, self.contents_changed = memory, True

    def set_vars(self, values: Mapping[str, Any]) -> None:
        if values and self.instance.is_live:
            self.instance.vars = {**self.vars, **values}
            self.contents_changed = True
            self._wake_readers()

    def set_action(self, action: str | None) -> None:
        self.remember({"action": action})
        self._wake_readers()

    def wake(self, token: Token, at: float | None = None) -> None:
        """Make a waiting token due, now or `at` an earlier time, so that its step looks again at what it waits for."""
        at = self.batch.now if at is None else at
        token.due = at if token.due is None else min(token.due, at)

    def note(self, kind: Kind, step: str = "", **details: Any) -> None:
        """Add an entry to the instance's history."""
        pending = self.batch.pending
        pending.history.append(
            {"instance_id": self.instance.pk, "at": pending.moment, "kind": kind.value, "step": step, **details}
        )

    def leave(self, token: Token, edge: Edge, kind: Kind = Kind.PASSED, **details: Any) -> None:
        """Write the step into the history, and move the token along one of its edges."""
        self.note(kind, token.step, outlet=edge.outlet, target=edge.target or "", **details)
        if edge.outlet in _ERROR_OUTLETS:
            token.keep({"error": {"message": token.message, "code": token.code}})
        elif self.vars or self.instance.memory:
            if spent := [name for name, last_step in self.process.vars.items() if last_step == token.step]:
                self._erase(spent)
                self.erase_from_undos(spent)
            self.remember(
                {"failed": [failed for failed in self.memory.get("failed", ()) if failed["step"] != token.step]}
            )
        if edge.target is None:
            self.end_path(token)
        else:
            self.arrive(token, edge.target)

    def go_on(self, token: Token, kind: Kind = Kind.PASSED, **details: Any) -> None:
        """Leave the step by its `next` edge."""
        self.leave(token, Edge("next", self.step_of(token).next), kind, **details)

    def arrive(self, token: Token, step: str) -> None:
        """Put the token at a step, ready to take it, with a new visit and no attempts yet."""
        token.step, token.visit, token.steps_since_wait = step, nonce(), token.steps_since_wait + 1
        token.attempts = token.attempts_used = 0
        token.code = token.report = token.held_since = token.limited_since = token.awaits = None
        token.message = token.topic = token.breaker = token.allowance = ""
        token.data = cast(TokenData, {key: value for key, value in token.data.items() if key in _CARRIED})
        self.set_state(token, TokenState.READY, self.batch.now)
        self.arrivals.append(token)

    def spawn(self, step: str, *, beside: Token | None = None, fork: str = "") -> Token:
        """Start a new path at a step. It inherits from the token `beside`, and `fork` is the visit that it joins."""
        if self.tokens and not self.has_several_tokens:
            # A batch would then load just one of them, and end the instance when that path ends.
            raise IllegalTransition(f"No step of {self.process.name} says that it adds tokens: see Node.adds_tokens.")
        token = Token(instance_id=self.instance.pk, fork=fork, steps_since_wait=0, priority=self.instance.priority)
        if beside:
            token.steps_since_wait, token.data = beside.steps_since_wait, beside.data
        self.tokens.append(token)
        self.arrive(token, step)
        return token

    def set_state(self, token: Token, new: TokenState, due: float | None) -> None:
        state.move(token, new, due=due, now=self.batch.now)

    def defer(self, token: Token) -> None:
        """Try the token again shortly, because a row that it needs is locked. The delay grows while that lasts."""
        now = self.batch.now
        token.blocked_since, token.queue = token.blocked_since or now, ""
        token.due = now + lock_delay(now - token.blocked_since)

    def log_incident(self, token: Token, failure: Failure, *, routed: bool) -> None:
        """Record the failure as an incident: an open one, or one that is already resolved if it was `routed`."""
        pending = self.batch.pending
        incident = {
            "instance_id": self.instance.pk,
            "process": self.instance.process,
            "step": token.step,
            "visit": token.visit,
            "code": failure.code,
            "message": failure.message,
            "group": group_of(self.instance.process, token.step, failure.code, failure.message),
            "traceback": failure.traceback,
            "attempts": token.attempts,
            "opened_at": pending.moment,
        }
        if routed:
            incident |= {"resolved_at": pending.moment, "resolution": Resolution.ROUTED.value}
        pending.incidents.append(incident)

    def remember_failed(self, token: Token) -> None:
        """Remember the step as one that an operator can rerun the instance from, until it later succeeds."""
        failed: FailedStep = {"step": token.step, "visit": token.visit, "attempts": token.attempts}
        if "sideOf" in token.data:
            failed["sideOf"] = token.data["sideOf"]
        if "mailed" in token.data:
            failed["mailed"] = token.data["mailed"]
        by_step = {earlier["step"]: earlier for earlier in self.memory.get("failed", ())} | {token.step: failed}
        self.remember({"failed": list(by_step.values())})

    def stall(self, token: Token, failure: Failure) -> None:
        """Stop the token at its step and open an incident."""
        self.note(Kind.STALLED, token.step, code=failure.code, message=failure.message)
        self.log_incident(token, failure, routed=False)
        token.code, token.message = failure.code, failure.message
        if token.state == TokenState.WAITING:
            token.keep({"waitingSince": token.since})
        self.set_state(token, TokenState.STALLED, None)

    def resolve(self, token: Token, resolution: Resolution) -> None:
        """Close the token's incident, if it is stalled."""
        if token.state == TokenState.STALLED:
            self.batch.pending.resolved[resolution.value].append((self.instance.pk, token.visit))

    def close_visit(self, token: Token, resolution: Resolution) -> None:
        """Close the incident and withdraw the task that the token's visit has open."""
        self.resolve(token, resolution)
        if token.data.get("task"):
            self.batch.pending.withdrawn_visits.append(token.visit)

    def drop(self, token: Token) -> None:
        """Remove the token, and any claim that this batch has made for it."""
        self.tokens = [other for other in self.tokens if other is not token]
        if token.claim:
            self.batch.claims = [claim for claim in self.batch.claims if claim.token is not token]
        state.remove(token)
        if token.pk:
            self.batch.dropped.append(token.pk)

    def end_path(self, token: Token) -> None:
        """Remove the token. The last branch to end moves its fork on, and the last path completes the instance."""
        self.drop(token)
        if token.fork and not any(other.fork == token.fork for other in self.tokens):
            parent = next(other for other in self.tokens if other.visit == token.fork)
            parent.steps_since_wait = max(parent.steps_since_wait, token.steps_since_wait)
            self.go_on(parent, message="Every branch has ended.")
        elif not self.tokens and self.instance.is_live:
            self.end(State.COMPLETED)

    def end(self, ending: State) -> None:
        """Give the instance its final state, and erase its secrets."""
        self.instance.state, self.instance.ended_at = ending.value, self.batch.pending.moment
        if self.vars:
            self._erase(self.process.secrets)
        inbox = self.batch.inbox
        if not self.may_go_on:
            inbox.discard(inbox.events(self.instance.pk))
        if after := self.memory.get("again"):
            self.remember({"again": None})
            inbox.outgoing.append(repeat_notice(self.instance.process, self.instance.record_key, after))
        self.batch.pending.announce(signals.instance_ended, instance=self.instance)

    def derive_state(self) -> None:
        """Set the instance's state and activity from the states of its tokens."""
        instance, states = self.instance, [token.state for token in self.tokens]
        if not instance.is_live:
            instance.activity = instance.state
            if not states and self.process.has_undos:
                self._forget_undo_inputs()
        elif TokenState.STALLED in states:
            instance.state = instance.activity = State.STALLED.value
        else:
            instance.state = State.RUNNING.value
            if TokenState.RETRYING in states or any(
                token.attempts_used and token.state != TokenState.PAUSED for token in self.tokens
            ):
                instance.activity = Activity.RETRYING.value
            else:
                instance.activity = (Activity.RUNNING if any(s in _ACTIVE for s in states) else Activity.WAITING).value

    def erase_from_undos(self, names: Collection[str]) -> None:
        """Delete the copies of these vars that are kept for undos."""
        if entries := self.memory.get("undo"):
            self.remember({"undo": [_without(entry, names) for entry in entries]})

    def _forget_undo_inputs(self) -> None:
        """Nothing more will be undone, unless an operator runs the instance again."""
        self.erase_from_undos(self.process.secrets if self.may_go_on else self.process.vars)
        if self.process.trigger is None or self.process.trigger.event != Event.DELETE:
            self.remember({"snapshot": {}})

    def _wake_readers(self) -> None:
        for token in self.tokens:
            if token.state == TokenState.WAITING and self.step_of(token).watches_vars:
                self.wake(token)

    def _erase(self, names: list[str]) -> None:
        """Delete these vars, and remember that they were erased."""
        if erased := [name for name in names if name in self.vars]:
            self.instance.vars = {name: value for name, value in self.vars.items() if name not in erased}
            self.contents_changed = True
            self.remember({"erased": sorted({*self.memory.get("erased", ()), *erased})})
