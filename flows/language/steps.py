"""Builds the graph's node for each step, with the builder for its kind."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from flows.language import graph
from flows.language.conditions import compile_condition
from flows.language.context import Context
from flows.language.outline import Draft
from flows.language.problems import needed, tolerant
from flows.language.schema import DecisionArgs
from flows.language.services import build_service
from flows.language.tasks import build_task
from flows.language.waits import ENDINGS, build_wait


def _decision(draft: Draft, context: Context, common: dict[str, Any]) -> graph.Node:
    keys: DecisionArgs = draft.args.keys
    at = draft.args.location.at
    if keys.else_ and keys.next:
        at("next").refuse("`then` and `else` cover every case, so it would never be taken. Remove it.")
    uses = context.var_names(keys.uses, at("uses"))
    condition = needed(compile_condition([needed(keys.if_)], context.vocabulary(uses), at("if")))
    return graph.Decision(**common, uses=uses, condition=condition, then=draft.route("then"))


def _fork(draft: Draft, context: Context, common: dict[str, Any]) -> graph.Node:
    return graph.Fork(**common, branches=tuple(needed(draft.args.keys.branches)))


BUILDERS: dict[str, Callable[[Draft, Context, dict[str, Any]], graph.Node]] = {
    "serviceTask": build_service,
    "script": build_service,
    "decision": _decision,
    "userTask": build_task,
    "wait": build_wait,
    "parallel": _fork,
    "end": lambda draft, context, common: graph.End(**common),
}


def build_step(draft: Draft, context: Context, process_defect: str | None) -> graph.Node:
    common: dict[str, Any] = {
        "name": draft.name,
        "line": draft.location.line,
        "next": draft.route("next", "else"),
        "fork": draft.fork,
    }
    with draft.location.problems.defects() as reasons:
        node = tolerant(BUILDERS[draft.kind])(draft, context, common) if draft.kind else None
    if node and not reasons:
        return node
    for key in ("uses", "produces"):
        names = getattr(draft.args.keys, key, None)
        common[key] = None if names is None else frozenset(names)
    # An abort must know that the call has an undo, even in code that lacks its delegate.
    common["failure"] = graph.FailurePolicy(undo=getattr(draft.args.keys, "undo", None))
    edges = sorted(draft.edges, key=lambda edge: edge.outlet != "next")
    if draft.kind == "wait":
        common["ending"] = next(iter(draft.args.among(ENDINGS)), "")
    return graph.Defective(**common, reason=" ".join(reasons) or process_defect or "", declared=tuple(edges))
