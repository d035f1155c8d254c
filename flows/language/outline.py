"""A process's steps as they are written: names, kinds and routes, before anything is bound to a model."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from flows.language import schema
from flows.language.graph import UNDO_STEP, Edge, Outlet, Route
from flows.language.problems import Location, shown
from flows.language.validation import Checked, keys_of, validate

#: The keys that hold routes. If one is refused, the step's routes are not fully known.
ROUTE_KEYS = frozenset({"next", "then", "else", "branches", "onError", "catch", "timeout", "expire"})


@dataclass(frozen=True)
class Exit:
    """A route as it is written."""

    outlet: Outlet
    target: str
    location: Location
    label: str = ""


@dataclass(eq=False)
class Draft:
    name: str
    #: The kind of step, or None if that was refused.
    kind: str | None
    location: Location
    args: Checked[Any]
    #: Whether a refused key may hide one of its routes.
    doubtful: bool
    #: `routing.Router` fills in `fork` and `edges`.
    fork: str | None = None
    edges: list[Edge] = field(default_factory=list)

    @property
    def is_setter(self) -> bool:
        return self.kind in ("serviceTask", "script") and bool(self.args.among(schema.SETTER_SHAPES))

    def route(self, *outlets: Outlet) -> Route:
        return next((edge.target for edge in self.edges if edge.outlet in outlets), None)

    def exits(self) -> Iterator[Exit]:
        keys, at = self.args.keys, self.args.location.at
        if isinstance(keys, schema.DecisionArgs):
            if keys.then:
                yield Exit("then", keys.then, at("then"), keys.if_ or "")
            if otherwise := keys.else_ or keys.next:
                yield Exit("else", otherwise, at("else" if keys.else_ else "next"))
            return
        if isinstance(keys, schema.ParallelArgs):
            for index, branch in enumerate(keys.branches or ()):
                yield Exit("branch", branch, at("branches", index))
        if isinstance(keys, schema.RoutedArgs) and keys.next:
            yield Exit("next", keys.next, at("next"))
        if isinstance(keys, schema.ServiceArgs):
            if keys.on_error:
                yield Exit("onError", keys.on_error, at("onError"))
            for caught, target in (keys.catch or {}).items():
                yield Exit("catch", target, at("catch", caught), caught)
        if isinstance(keys, schema.UserTaskArgs) and keys.timeout:
            yield Exit("timeout", keys.timeout.then, at("timeout", "then"))
        if isinstance(keys, schema.UserTaskArgs | schema.WaitArgs) and keys.expire:
            yield Exit("expire", keys.expire.then, at("expire", "then"))


def outline(steps: list[Any], location: Location) -> dict[str, Draft]:
    drafts: dict[str, Draft] = {}
    for index, data in enumerate(steps):
        draft = _draft(data, location.at(index))
        if not draft.name or _misnamed(draft, drafts):
            # Keep a badly named step under a name that no route can use, so that its args are still checked.
            draft.name, draft.doubtful = f" {index}", True
        drafts[draft.name] = draft
    return drafts


def _draft(data: Any, location: Location) -> Draft:
    step = validate(schema.StepKeys, data, location)
    kind = None if step.faulty & {"kind", "args"} else step.keys.kind
    model = schema.ARGS[kind or "end"]
    given = (step.keys.args or {}) if kind else {}
    if step.faulty and not given:
        # The refused key may be a misspelt or misplaced `args`, so do not report the args as missing too.
        kind, model = None, schema.Args
    args = validate(model, given, location.at("args"))
    unknown = args.faulty - keys_of(model).keys()
    return Draft(
        step.keys.name, kind, location, args, doubtful=bool(step.faulty or unknown or args.faulty & ROUTE_KEYS)
    )


def _misnamed(draft: Draft, earlier: dict[str, Draft]) -> bool:
    if draft.name in earlier:
        why = f"{shown(draft.name)} also names the step on line {earlier[draft.name].location.line}"
    elif draft.name == "join":
        why = "`join` is the route that ends a branch, and names no step"
    elif draft.name == UNDO_STEP:
        why = f"`{UNDO_STEP}` is where a cancelled instance makes its undos"
    elif draft.name == "end" and draft.kind not in ("end", None):
        why = "only a step of kind `end` may be named `end`"
    else:
        return False
    draft.location.at("name").refuse(f"{why}. Rename this step.")
    return True
