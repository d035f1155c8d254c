"""What the language and the promises say that one instance does. It shares no code with the engine.

Time is in minutes. A method that an operator or the site calls returns False where the engine is to refuse.
"""

from collections import Counter
from copy import deepcopy
from dataclasses import dataclass, field

from tests.model.plans import FIELDS, Step

HOUR = 60
DEFAULT_RETRIES, DEFAULT_HOURS, RETRY_AFTER_HOURS = 2, 1, 4
#: It ends on a half hour, when nothing else happens.
MESSAGE_KEEP = 5 * HOUR + 30
_WAITS = ("timer", "until", "event", "message", "condition", "task")
#: Where a cancelled instance makes the undos that it owes.
_UNDO = Step("(undo)", "compensate", {})


@dataclass(eq=False)
class Path:
    step: Step
    #: Stands for the idempotency key.
    visit: int
    #: The path that waits at the parallel step for this one.
    parent: "Path | None" = None
    state: str = "ready"
    due: int | None = None
    timeout: int | None = None
    answered: bool = False
    attempts: int = 0
    spent: int = 0
    #: When the first RetryAfter of this visit came.
    snoozed: int | None = None
    #: The latest failure on this visit, and the one that routed the path.
    failure: str = ""
    error: str = ""
    #: At a compensate step, the completed call that it is undoing: (step, visit).
    undoing: tuple | None = None


@dataclass(frozen=True)
class Trap:
    """An abort that will come in the middle of the next call at one of these steps."""

    steps: frozenset
    #: The name of the method that aborts.
    how: str
    #: The call's worker is never heard of again.
    is_lost: bool


@dataclass
class Surroundings:
    """What the instances share."""

    now: int = 0
    #: Names of paused steps. The empty one is the whole process.
    paused: set = field(default_factory=set)


class Instance:
    def __init__(self, plan, surroundings, *, offset, version, deadline, finished_at):
        self.plan, self.around, self.offset, self.version, self.deadline = plan, surroundings, offset, version, deadline
        #: Tells when a visit's call really succeeded, since the order among branches is the engine's to choose.
        self.finished_at = finished_at
        self.record = dict.fromkeys(FIELDS, "") | {"status": "draft", "urgent": False, "total": 0}
        self.visits, self.paths, self.is_cancelled = 0, [], False
        #: By step, and by ("undo", step): each call's (visit, attempt, outcome).
        self.calls = {}
        self.undone, self.undoable, self.has_compensated = [], [], False
        #: The visits of the calls that an abort must undo, and of those whose outcome is unknown.
        self.owed, self.unknown = set(), set()
        #: `then` is the abort's compensate step, while it waits for a call.
        self.trap, self.then, self.rolled_back = None, None, Counter()
        self.kept, self.routed, self.has_caught, self.left = set(), {}, False, Counter()
        #: The messages sent under its key that nothing has taken, oldest first: (name, payload, time).
        self.sent, self.vars = [], {}
        self._enter(plan.first)

    @property
    def state(self):
        if self.is_cancelled:
            return "cancelled"
        return "stalled" if self.at("stalled") else "running" if self.paths else "completed"

    @property
    def is_live(self):
        return self.state in ("running", "stalled")

    def at(self, *states, kind=None):
        return [path for path in self.paths if path.state in states and kind in (None, path.step.kind)]

    def movable(self):
        return [path for path in self.paths if self._is_due(path) and not self._is_paused(path)]

    def settle(self):
        self.sent = [message for message in self.sent if self.around.now < message[2] + MESSAGE_KEEP]
        while movable := self.movable():
            if not self._abort_if_void():
                self._move(movable[0])
        for path in self.at("retrying"):
            if self._is_due(path):
                path.state = "ready"

    # The site

    def pay(self):
        waiting = {path.step.id: path for path in self.at("waiting", kind="event")}
        self.kept |= {step.id for step in self.plan.steps.values() if step.kind == "event"} - waiting.keys()
        for path in waiting.values():
            path.answered |= not self._is_due(path)

    def send(self, name, payload):
        self.sent.append((name, payload, self.around.now))

    def edit(self, values):
        self.record |= values
        for path in self.at("waiting", kind="condition"):
            path.answered |= self.record["urgent"]

    def complete(self, path):
        if self._is_past(path.due) or self._meets_refusal(path):
            return False
        self._drop_early_events(path)
        self._leave(path, "next")
        return True

    def void(self, *, quietly=False):
        self.record["status"] = "void"
        if not quietly:
            self._abort_if_void()

    def delete(self):
        if self.is_live and self.plan.refuses_delete:
            return False
        if self.is_live:
            self._abort()
        self.paths = [path for path in self.paths if path.state == "calling" or path.step.kind == "compensate"]
        self.record = None
        return True

    # The operator

    def retry(self, paths):
        for path in paths:
            if path.state == "stalled":
                path.spent, path.snoozed = 0, None
            path.state = "ready"
        return bool(paths)

    def skip(self, paths):
        for path in paths:
            if path.undoing:
                self._next_undo(path)
            else:
                self._leave(path, "next")
        return bool(paths)

    def take_error_route(self, paths):
        paths = [path for path in paths if "onError" in path.step.routes]
        for path in paths:
            self._route(path, "onError")
        return bool(paths)

    def cancel(self):
        return (self.is_live or len(self._winding_down()) < len(self.paths)) and self._cancel(undo=False)

    def cancel_and_undo(self):
        return bool(self.paths) and self._cancel(undo=True)

    def migrate(self):
        if not self.is_live or self.version == 2:
            return False
        self.version = 2
        return True

    @property
    def is_rerun_specified(self):
        """Nothing says whether a catch is an error route, or which failure in a loop comes first.

        Paths that were apart in time would also race for one field.
        """
        is_ambiguous = self.has_caught or (self.plan.loops and len(self.routed) > 1)
        return self.record and not is_ambiguous and len({failed.step.fork for failed in self._first_failures()}) <= 1

    def rerun(self):
        if self.state != "completed" or not self.routed or self.has_compensated:
            return False
        for failed in self._first_failures():
            path = self._enter(failed.step.id, self._join_of(failed.step))
            path.visit, path.attempts = failed.visit, failed.attempts
        self.routed = {}
        return True

    def _join_of(self, step):
        """A branch that runs again goes on past its join."""
        if not step.fork:
            return None
        fork = self.plan.steps[step.fork]
        waiting = [path for path in self.at("forked") if path.step is fork]
        return waiting[0] if waiting else self._enter(fork.id, self._join_of(fork), state="forked")

    def _first_failures(self):
        downstream = {step_id for failed in self.routed for step_id in self._after(failed) - {failed}}
        return [failed for step_id, failed in self.routed.items() if step_id not in downstream]

    # Aborts

    def _abort(self, then=None):
        """A compensation that has begun goes on."""
        self._cancel(undo=any(path.step.kind == "compensate" for path in self.paths), then=then)

    def _cancel(self, *, undo, then=None):
        kept = self._winding_down()
        self.undoable += [path.undoing for path in self.paths if path.undoing and path not in kept]
        self.paths, self.is_cancelled, self.then = kept, True, None
        if undo:
            self.owed |= {visit for _step, visit in [*self.undoable, *(path.undoing for path in kept if path.undoing)]}
        if then and self.plan.steps[then].kind == "compensate":
            self.then = then
        elif then:
            self._enter(then)
        self._begin_undoing()
        return True

    def _winding_down(self):
        is_allowed_to_end = [path for path in self.at("calling") if path.undoing or path.step.undo]
        return is_allowed_to_end + [path for path in self.paths if path.step is _UNDO]

    def _begin_undoing(self):
        if self._winding_down():
            return
        if self.then:
            self._enter(self.then)
        elif self._left_to_undo(_UNDO):
            self._enter(_UNDO.id)
        self.then = None

    def _left_to_undo(self, step):
        return [done for done in self.undoable if step is not _UNDO or done[1] in self.owed]

    def _spring_trap(self, path, name, script):
        trap, self.trap = self.trap, None
        # A lease is shorter than the minute that every wait takes.
        path.state, path.due = "calling", self.around.now + 1
        getattr(self, trap.how)()
        if trap.is_lost:
            return
        outcome = self._call(path, name, script)
        if path in self.paths:
            self._end_interrupted(path, outcome)
        elif outcome == "ok":
            self.rolled_back[str(name)] += 1

    def _end_interrupted(self, path, outcome):
        self.paths.remove(path)
        if path.undoing and outcome == "ok":
            self._undid(*path.undoing)
        elif path.undoing:
            self.undoable.append(path.undoing)
        elif outcome in ("ok", "lost"):
            self.undoable.append((path.step, path.visit))
            self.owed.add(path.visit)
            self.unknown |= {path.visit} if outcome == "lost" else set()
        self._begin_undoing()

    # Moving

    def _is_past(self, moment):
        return moment is not None and moment <= self.around.now

    def _is_due(self, path):
        is_timed = path.state in ("waiting", "retrying", "calling")
        return path.state == "ready" or (
            is_timed
            and (path.answered or bool(self._message_for(path)) or any(map(self._is_past, (path.due, path.timeout))))
        )

    def _message_for(self, path):
        return next((message for message in self.sent if message[0] == path.step.id), None)

    def _drop_early_events(self, task):
        """Only another branch or side path that can still get to its wait keeps one."""
        joins, path = [], task
        while path := path.parent:
            joins.append(path)
        ahead, frontier = set(), [path.step.id for path in self.paths if path is not task and path not in joins]
        while frontier:
            step = self.plan.steps[frontier.pop()]
            ahead.add(step.id)
            frontier += ({*step.routes.values(), *step.branches} & self.plan.steps.keys()) - ahead - {task.step.id}
        self.kept &= ahead

    def _is_paused(self, path):
        """A wait that has begun still ends, and what follows it is held."""
        is_begun = path.state in ("waiting", "calling")
        return not is_begun and bool(self.around.paused & {"", self.plan.name(path.step.id, self.version)})

    def _abort_if_void(self):
        if not (self.plan.aborts and self.is_live and self.record["status"] == "void"):
            return False
        self._abort(self.plan.abort_step)
        return True

    def _enter(self, step_id, parent=None, **details):
        self.visits += 1
        self.paths.append(Path(self.plan.steps.get(step_id, _UNDO), self.visits, parent, **details))
        return self.paths[-1]

    def _leave(self, path, outlet):
        self.paths.remove(path)
        self.left[path.step.id] += 1
        self.kept.discard(path.step.id)
        if outlet == "next":
            self.routed.pop(path.step.id, None)
        target = path.step.routes[outlet]
        if target in self.plan.steps:
            self._enter(target, path.parent, error=path.error)
        elif path.parent and not any(other.parent is path.parent for other in self.paths):
            self._leave(path.parent, "next")

    def _move(self, path):
        step = path.step
        if path.state == "calling":
            self._end_interrupted(path, "lost")
        elif step.kind in _WAITS:
            self._wait(path)
        elif step.kind == "call":
            if self._attempt(path, step, step.id, step.script):
                self.undoable += [(step, path.visit)] * step.undo
                self._leave(path, "next")
        elif step.kind == "compensate":
            self._compensate(path)
        elif step.kind == "fork":
            path.state = "forked"
            for branch in step.branches:
                self._enter(branch, path)
        elif outlet := self._compute(step, path.error):
            self._leave(path, outlet)
        else:
            path.state = "stalled"

    def _compute(self, step, error):
        """Apply a setter or a decision. Gives the outlet, or None if the shop's gate refuses."""
        record = self.record
        if step.kind == "decision":
            holds = record[step.field] == f"{step.value}{self.version}" if step.field else record["urgent"]
            return "then" if holds else "else"
        if step.kind != "approve":
            record[step.field] = error if step.kind == "record" else f"{step.value}{self.version}"
        elif record["total"] <= 0 and record["status"] != "approved":
            return None
        else:
            record["status"] = "approved"
        return "next"

    def _meets_refusal(self, task):
        """Whether a gate refuses in what the person's own request would run, which is all that needs no worker."""
        trial, task = deepcopy((self, task), {id(shared): shared for shared in (self.plan, *self.plan.steps.values())})
        trial._drop_early_events(task)
        trial._leave(task, "next")
        while inline := [path for path in trial.movable() if not _needs_a_worker(path)]:
            trial._move(inline[0])
        return len(trial.at("stalled")) > len(self.at("stalled"))

    def _wait(self, path):
        step = path.step
        if path.state == "ready":
            path.state, later = "waiting", self.around.now + step.hours * HOUR
            if step.kind in ("timer", "until") or "expire" in step.routes:
                path.due = self.deadline if step.kind in ("until", "task") else later
            path.timeout = later if "timeout" in step.routes else None
            path.answered = self.record["urgent"] if step.kind == "condition" else step.id in self.kept
        elif message := self._message_for(path):
            self.sent.remove(message)
            self.vars[f"from_{step.id}"] = message[1]
            self._leave(path, "next")
        elif path.answered:
            self._leave(path, "next")
        elif self._is_past(path.timeout) and (path.due is None or path.timeout < path.due):
            path.timeout = None
            self._enter(step.routes["timeout"])
        else:
            self._leave(path, "expire" if "expire" in step.routes else "next")

    def _compensate(self, path):
        if path.undoing:
            step, visit = path.undoing
            if self._attempt(path, step, ("undo", step.id), step.undo_script):
                self._undid(step, visit)
                self._next_undo(path)
        elif left := self._left_to_undo(path.step):
            left.sort(key=lambda done: (done[1] in self.unknown, self.finished_at(self, *done)))
            path.undoing, self.has_compensated = left[-1], True
            self.undoable.remove(path.undoing)
        elif path.step is _UNDO:
            self.paths.remove(path)
        else:
            self._leave(path, "next")

    def _next_undo(self, path):
        self.paths.remove(path)
        self._enter(path.step.id, error=path.error)

    def _undid(self, step, visit):
        self.undone.append((step.id, visit, visit in self.unknown))

    def _call(self, path, name, script):
        made = self.calls.setdefault(name, [])
        outcome = outcome_of(script, self.offset + len(made))
        made.append((-path.undoing[1] if path.undoing else path.visit, path.attempts + 1, outcome))
        return outcome

    def _attempt(self, path, step, name, script):
        if self.trap and self.is_live and path.step.id in self.trap.steps:
            self._spring_trap(path, name, script)
            return False
        outcome = self._call(path, name, script)
        if outcome in ("ok", "conflict"):
            return outcome == "ok"
        path.failure = f"{step.id}#{len(self.calls[name])}"
        if outcome == "later":
            path.snoozed = self.around.now if path.snoozed is None else path.snoozed
            if (due := self.around.now + HOUR * RETRY_AFTER_HOURS) < path.snoozed + 24 * HOUR:
                path.state, path.due = "retrying", due
                return False
        path.attempts, path.spent = path.attempts + 1, path.spent + 1
        routes = {} if path.undoing else step.routes
        retries = step.retries or (0 if "onError" in routes else DEFAULT_RETRIES)
        if outcome in ("fault", "later") and path.spent <= retries:
            hours = step.hours * step.backoff ** (path.spent - 1) if step.retries else DEFAULT_HOURS
            path.state = "retrying"
            path.due = self.around.now + HOUR * (RETRY_AFTER_HOURS if outcome == "later" else hours)
        elif (outlet := {"Declined": "catch", "Unheard": None}.get(outcome, "onError")) in routes:
            self._route(path, outlet)
        else:
            path.state = "stalled"
        return False

    def _route(self, path, outlet):
        self.has_caught |= outlet == "catch"
        self.routed[path.step.id], path.error = path, path.failure
        self._leave(path, outlet)

    def _after(self, step_id):
        """Every step that can follow this one."""
        found, frontier = set(), [step_id]
        while frontier:
            step = self.plan.steps[frontier.pop()]
            targets = {*step.routes.values(), *step.branches}
            while step.fork:
                step = self.plan.steps[step.fork]
                targets |= set(step.routes.values())
            frontier += (targets & self.plan.steps.keys()) - found
            found |= targets
        return found


def _needs_a_worker(path):
    return path.step.kind == "call" or path.undoing or (path.step.kind, path.state) == ("message", "waiting")


def outcome_of(script, position):
    return script[position] if position < len(script) else "ok"
