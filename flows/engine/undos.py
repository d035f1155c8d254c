"""An instance's list of the calls that can be undone, oldest first. It is kept in the instance's memory."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from flows.engine import variables
from flows.engine.run import Run
from flows.language.graph import UNDO_STEP
from flows.models import Token
from flows.state import CompletedCall


def entry_for(run: Run, token: Token) -> CompletedCall:
    """Describe the token's call, with the vars that it sees."""
    return {"step": token.step, "key": token.visit, "vars": variables.visible(run.step_of(token), run.vars)}


def add(run: Run, entry: CompletedCall) -> None:
    """A step that an operator runs again keeps its key, and so replaces its earlier entry."""
    earlier = [other for other in run.memory.get("undo", ()) if other["key"] != entry["key"]]
    run.remember({"undo": [*earlier, entry]})


def with_vars(entry: CompletedCall, values: Mapping[str, Any]) -> CompletedCall:
    return {**entry, "vars": {**entry.get("vars", {}), **values}}


def mark_unknown(run: Run, token: Token, values: Mapping[str, Any]) -> None:
    """Note that an attempt may have done its work, and the vars that it had set by then."""
    if run.step_of(token).failure.undo:
        token.keep({"unknown": {**token.data.get("unknown", {}), **values}})


def add_if_unknown(run: Run, token: Token) -> None:
    """The token leaves its step without a success. List the call all the same if it may have done its work."""
    if "unknown" in token.data and run.step_of(token).failure.undo:
        add(run, with_vars(entry_for(run, token), token.data["unknown"]) | {"unknown": True})


def left_for(run: Run, step: str) -> list[CompletedCall]:
    """What this step has yet to undo: everything at a `compensate` step, and after an abort only what is owed."""
    return [entry for entry in run.memory.get("undo", ()) if step != UNDO_STEP or "owed" in entry]


def take_latest(run: Run, token: Token) -> None:
    """Move the next entry from the list to the token, so that two paths never undo the same call."""
    latest = left_for(run, token.step)[-1]
    run.remember({"undo": [entry for entry in run.memory["undo"] if entry is not latest], "compensated": True})
    token.keep({"undoes": latest})
