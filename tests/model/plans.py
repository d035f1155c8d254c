"""Random valid processes.

The language leaves open which of two paths moves first, so each path writes a text field of its own, and its decisions
read only that field or `urgent`, which only the site changes.
"""

import json
from dataclasses import dataclass, field

FIELDS = ("note", "number", "reference", "delivery", "failure_message")
#: What an attempt does: succeed, raise, raise a PermanentError, a RetryAfter or a BusinessError, or lose a conflict.
OUTCOMES = ("ok", "fault", "fault", "fault", "permanent", "later", "Declined", "Unheard", "conflict")
_MOST_STEPS = 14


@dataclass(eq=False)
class Step:
    id: str
    kind: str
    #: By outlet: next, then, else, onError, catch, timeout, expire. A target is a step's id, "end" or "join".
    routes: dict
    #: The innermost parallel step that it lies in.
    fork: str | None = None
    field: str = ""
    value: str = ""
    hours: int = 0
    retries: int | None = None
    backoff: int = 1
    undo: bool = False
    branches: tuple = ()
    #: The outcomes of its calls, and of its undos, in order. After the last, they succeed.
    script: tuple = ()
    undo_script: tuple = ()


@dataclass
class Plan:
    steps: dict = field(default_factory=dict)
    first: str = ""
    aborts: bool = False
    abort_step: str | None = None
    refuses_delete: bool = False
    loops: bool = False
    #: Whether version 2 names its steps differently. It always writes other values.
    renames: bool = False

    @property
    def messages(self):
        """The names of the messages that it waits for. Each is its step's id."""
        return [step.id for step in self.steps.values() if step.kind == "message"]

    def name(self, step_id, version):
        return f"{step_id}_new" if self.renames and version == 2 and step_id in self.steps else step_id

    def text(self, version):
        process = {"name": "Flow", "trigger": {"onCreate": "Invoice"}}
        if self.aborts:
            then = {"then": self.name(self.abort_step, version)} if self.abort_step else {}
            process["abortOn"] = {"status": ["void"], **then}
        if self.refuses_delete:
            process["whenDeleted"] = "refuse"
        process["vars"] = [{"name": f"from_{step_id}"} for step_id in self.messages]
        order = [self.first, *(step_id for step_id in reversed(self.steps) if step_id != self.first)]
        process["steps"] = [
            self._written(self.steps[step_id], successor, version)
            for step_id, successor in zip(order, [*order[1:], "end"], strict=True)
        ]
        return json.dumps({"processes": [process]})

    def __repr__(self):
        scripts = {step.id: (step.script, step.undo_script) for step in self.steps.values() if step.kind == "call"}
        return f"{self.text(1)}\nscripts: {scripts}, renames: {self.renames}"

    def _written(self, step, successor, version):
        implied = "join" if step.fork else successor
        to = {outlet: self.name(target, version) for outlet, target in step.routes.items()}
        kind, args = _shape(step, to, version)
        if step.branches:
            args["branches"] = [self.name(branch, version) for branch in step.branches]
        is_needed = step.kind == "fork" and not step.fork
        if "next" in to and (is_needed or step.routes["next"] != implied):
            args["next"] = to["next"]
        return {"name": self.name(step.id, version), "kind": kind, "args": args}


def _shape(step, to, version):
    delay = f"PT{step.hours}H"
    expire = {"expire": {"after": delay, "then": to["expire"]}} if "expire" in to else {}
    match step.kind:
        case "set":
            return "serviceTask", {"setField": step.field, "value": f"{step.value}{version}"}
        case "record":
            return "serviceTask", {"setField": step.field, "value": "{error}"}
        case "approve":
            return "serviceTask", {"setField": "status", "value": "approved"}
        case "compensate":
            return "serviceTask", {"compensate": True}
        case "decision":
            condition = f"{step.field} == '{step.value}{version}'" if step.field else "urgent == true"
            return "decision", {"if": condition, **to}
        case "fork":
            return "parallel", {}
        case "timer":
            return "wait", {"after": delay}
        case "until":
            return "wait", {"until": "sentAt"}
        case "event":
            return "wait", {"onCreate": "Payment", "via": "invoice", **expire}
        case "message":
            return "wait", {"message": step.id, "into": f"from_{step.id}", **expire}
        case "condition":
            return "wait", {"if": "urgent", **expire}
        case "task":
            expire = {"expire": {"until": "sentAt", "then": to["expire"]}} if "expire" in to else {}
            timeout = {"timeout": {"after": delay, "then": to["timeout"]}} if "timeout" in to else {}
            return "userTask", {"assignee": "clerks", **expire, **timeout}
    args = {"delegate": "work"}
    if step.retries:
        args["retry"] = {"count": step.retries, "every": delay} | ({"backoff": 2} if step.backoff > 1 else {})
    if "onError" in to:
        args["onError"] = to["onError"]
    if "catch" in to:
        args["catch"] = {"Declined": to["catch"]}
    return "serviceTask", args | ({"undo": "unwork"} if step.undo else {})


@dataclass(frozen=True)
class _Scope:
    field: str
    fork: str | None = None
    #: On a timeout's side path, which races the main one and so leaves compensation alone.
    aside: bool = False

    @property
    def exit(self):
        return "join" if self.fork else "end"

    @property
    def is_main(self):
        return not self.fork and not self.aside


class _Builder:
    """Builds each sequence from its end, so that every step knows where it leads."""

    def __init__(self, random):
        self.random, self.plan, self.free, self.count = random, Plan(), list(FIELDS[1:]), 0

    def pick(self, *options):
        return self.random.choice(options)

    def build(self):
        plan, main = self.plan, _Scope(FIELDS[0])
        plan.aborts, plan.refuses_delete = self.pick(False, True, True), self.pick(False, False, False, True)
        plan.renames = self.pick(False, True)
        if plan.aborts and (kind := self.pick(None, "set", "compensate", "compensate")):
            plan.abort_step = self.add(kind, main, {"next": "end"}, field=main.field, value="aborted")
        ending = self.add("compensate", main, {"next": "end"}) if self.pick(False, False, True) else "end"
        plan.first = self.sequence(main, ending, self.pick(1, 2, 3, 4, 5))
        steps = plan.steps.values()
        if not any(step.undo for step in steps):
            for step in steps:
                if step.kind == "compensate":
                    step.kind, step.field, step.value = "set", main.field, "c"
        return plan

    def new_id(self):
        self.count += 1
        return f"s{self.count}"

    def add(self, kind, scope, routes, step_id=None, **details):
        step = Step(step_id or self.new_id(), kind, routes, scope.fork, **details)
        self.plan.steps[step.id] = step
        return step.id

    def sequence(self, scope, after, length):
        for _ in range(length):
            after = self.step(scope, after)
        return after

    def detour(self, scope, after):
        """A few steps or none, which come back to `after` or leave the scope."""
        length = self.pick(0, 1, 1, 2) if self.count < _MOST_STEPS else 0
        return self.sequence(scope, self.pick(after, scope.exit), length)

    def step(self, scope, after):
        kinds = ["set", "call", "call", "call", "call", "decision", "timer", "event", "event", "task", "task", "until"]
        kinds += ["message", "message", "condition"]
        if self.count < _MOST_STEPS:
            kinds += ["fork"] * 3 * bool(self.free) + ["loop", "compensate", "approve"] * scope.is_main
        kind, routes, hours = self.pick(*kinds), {"next": after}, self.pick(1, 2, 3)
        match kind:
            case "call" | "fork" | "loop":
                return getattr(self, kind)(scope, after, hours)
            case "decision":
                routes = {"then": self.detour(scope, after), "else": after}
                return self.add(kind, scope, routes, field=self.pick("", scope.field), value=self.pick("a", "b"))
            case "event" | "message" | "condition" | "task" if self.pick(False, True):
                routes["expire"] = self.detour(scope, after)
        if kind == "task" and scope.is_main and self.free and self.pick(False, True):
            routes["timeout"] = self.sequence(_Scope(self.free.pop(), aside=True), "end", self.pick(1, 2))
        return self.add(kind, scope, routes, field=scope.field, value=self.pick("a", "b"), hours=hours)

    def call(self, scope, after, hours):
        routes = {"next": after}
        if self.pick(False, True, True):
            routes["onError"] = self.detour(scope, after)
            # These two are too short to hold the part of a message that tells which attempt it is from.
            if scope.field not in ("number", "reference") and self.pick(False, True):
                routes["onError"] = self.add("record", scope, {"next": routes["onError"]}, field=scope.field)
        if self.pick(False, False, True):
            routes["catch"] = self.detour(scope, after)
        details = {
            "retries": self.pick(None, 1, 2),
            "backoff": self.pick(1, 2),
            "undo": not scope.aside and self.pick(False, True, True),
            "script": tuple(self.pick(*OUTCOMES) for _ in range(self.pick(0, 1, 2, 3, 5))),
            "undo_script": tuple(self.pick("ok", "fault", "permanent") for _ in range(self.pick(0, 1, 3))),
        }
        return self.add("call", scope, routes, hours=hours, **details)

    def fork(self, scope, after, hours):
        fork_id, fields = self.new_id(), [scope.field, self.free.pop()]
        if self.free and self.pick(False, False, True):
            fields.append(self.free.pop())
        branches = tuple(self.sequence(_Scope(own, fork_id, scope.aside), "join", self.pick(1, 2)) for own in fields)
        return self.add("fork", scope, {"next": after}, fork_id, branches=branches)

    def loop(self, scope, after, hours):
        self.plan.loops, routes = True, {"else": after}
        rest = self.add("timer", scope, {"next": self.add("decision", scope, routes)}, hours=hours)
        routes["then"] = self.sequence(scope, rest, self.pick(1, 2))
        return routes["then"]


def random_plan(random):
    return _Builder(random).build()
