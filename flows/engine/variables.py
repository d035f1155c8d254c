"""An instance's vars: declared names, JSON values, and a limit on their size."""

from __future__ import annotations

import json
import math
from collections.abc import Collection, Mapping
from typing import Any

from flows.conf import MAX_VARS_BYTES
from flows.exceptions import InvalidInput
from flows.language.graph import Node, Process

_DEEPEST = 50


def checked(
    process: Process, given: Any, *, held: Mapping[str, Any] | None = None, allowed: Collection[str] | None = None
) -> dict[str, Any]:
    """Check `given` and return a copy to store. The vars already `held` count towards the size limit.

    No error message quotes a value, since it may be a secret.
    """
    if not isinstance(given, Mapping):
        raise InvalidInput(f"Vars must be a mapping of names to values, not a {type(given).__name__}.")
    for name in given:
        if name not in process.vars:
            declared = ", ".join(process.vars) or "none"
            raise InvalidInput(f"{process.name} declares no var {str(name)[:100]!r}. It declares: {declared}.")
        if allowed is not None and name not in allowed:
            raise InvalidInput(f"The step may not set the var {name!r}: list it in the step's `produces`.")
    budget = MAX_VARS_BYTES
    for name, value in given.items():
        budget = _check_value(f"The var {name!r}", value, 0, budget)
    stored = _copy("Vars", {**(held or {}), **given})
    return {name: stored[name] for name in given}


def checked_payload(payload: Any) -> Any:
    """Check a message's payload, which must fit into a var, and return a copy to store."""
    _check_value("The payload", payload, 0, MAX_VARS_BYTES)
    return _copy("A payload", payload)


def visible(step: Node, held: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of the vars that a call sees."""
    uses, produces = step.uses, step.produces or ()
    return {name: value for name, value in held.items() if uses is None or name in uses or name in produces}


def secrets(process: Process, *held: Mapping[str, Any]) -> list[Any]:
    """Return the values of the process's secret vars in these mappings."""
    return [values[name] for values in held for name in process.secrets if name in values]


def _copy(what: str, value: Any) -> Any:
    try:
        text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
        size = len(text.encode())
    except ValueError as error:
        raise InvalidInput(f"{what} must be JSON, with no text that is not Unicode and no number too long.") from error
    if size > MAX_VARS_BYTES:
        raise _too_large()
    return json.loads(text)


def _check_value(what: str, value: Any, depth: int, budget: int) -> int:
    """Refuse a value that is not JSON, and return the size budget left, so that a huge value is refused early."""
    budget -= len(value) + 1 if isinstance(value, str) else 1
    if budget < 0:
        raise _too_large()
    if isinstance(value, dict | list | tuple):
        if depth >= _DEEPEST:
            raise InvalidInput(f"{what} is nested more than {_DEEPEST} levels deep.")
        if isinstance(value, dict) and not all(isinstance(key, str) for key in value):
            raise InvalidInput(f"{what} is not JSON: it holds a mapping with a key that is not text.")
        for member in (*value, *value.values()) if isinstance(value, dict) else value:
            budget = _check_value(what, member, depth + 1, budget)
    elif isinstance(value, str) and "\0" in value:
        raise InvalidInput(f"{what} holds a NUL character, which the database cannot store.")
    elif isinstance(value, float) and not math.isfinite(value):
        raise InvalidInput(f"{what} is not JSON: it holds {value}.")
    elif not isinstance(value, str | int | float | None):
        raise InvalidInput(f"{what} is not JSON: it holds a {type(value).__name__}.")
    return budget


def _too_large() -> InvalidInput:
    return InvalidInput(f"An instance's vars, or a payload, may take at most {MAX_VARS_BYTES // 1024} KB as JSON.")
