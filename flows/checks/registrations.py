"""Checks of what the apps' `flows.py` modules register: delegates, gates and lifecycles."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import combinations
from typing import Any

from django.core.checks import CheckMessage, Error
from django.core.exceptions import ValidationError
from django.db.models import Field

from flows.registry import registry, source_of


def delegates() -> Iterator[CheckMessage]:
    for displaced in registry.displaced:
        sources = source_of(displaced.function), source_of(registry.delegates[displaced.name].function)
        yield Error(
            f"The delegate name {displaced.name!r} is taken by both {sources[0]} and {sources[1]}.",
            hint='Give one of them another name, with @flows.delegate(name="...").',
            id="flows.E010",
        )


def repeats() -> Iterator[CheckMessage]:
    for registration in registry.models.values():
        for earlier, later in combinations(registration.declarations, 2):
            for option in sorted(earlier.options.keys() & later.options.keys() - {"owned"}):
                if earlier.options[option] != later.options[option]:
                    yield Error(
                        f"flows.register({earlier.model.__name__}) and flows.register({later.model.__name__}) are for"
                        f" the same table, and differ in {option}=.",
                        hint=f"A model and its proxies share one registration. Give {option}= once.",
                        obj=registration.model,
                        id="flows.E019",
                    )


def gates() -> Iterator[CheckMessage]:
    for label, guards in registry.gates.items():
        registration = registry.models.get(label)
        for status, gate in guards:
            if registration is None:
                reason = f"{label} is not registered"
                hint = "Register it with flows.register()."
            elif registration.status is None:
                reason = f"{label} is registered with no status"
                hint = "Name its status field in flows.register(..., status=...)."
            elif fix := _misfit(registration.status, status):
                reason, hint = f"{status!r} is not a status of {label}", fix
            else:
                continue
            yield Error(f"The gate {source_of(gate)} would never run: {reason}.", hint=hint, id="flows.E011")


def lifecycles() -> Iterator[CheckMessage]:
    for registration in registry.models.values():
        if registration.status is None or registration.lifecycle is None or not registration.declarations:
            continue
        for status in dict.fromkeys(each for old, new in registration.lifecycle.items() for each in (old, *new)):
            if hint := _misfit(registration.status, status):
                message = f"The lifecycle of {registration.label} names {status!r}, which is not one of its statuses."
                yield Error(message, hint=hint, obj=registration.model, id="flows.E012")


def _misfit(field: Field[Any, Any], status: Any) -> str | None:
    """Return a hint if the field can never equal the status. A relation is not checked, as that takes a query."""
    is_unset = (status is None and field.null) or (status == "" and (field.blank or not field.has_default()))
    if field.is_relation or is_unset:
        return None
    # Check only fixed choices. Those that a function gives may need a query.
    if isinstance(field.choices, list) and field.choices:
        values = [value for value, _label in field.flatchoices]
        return None if status in values else f"The choices of {field.name} are {', '.join(map(repr, values))}."
    try:
        stored = field.to_python(status)
    except ValidationError as error:
        return " ".join(error.messages)
    return None if stored == status else f"Write it as {field.name} holds it: {stored!r}."
