"""Durable business processes over Django models. The public names load on first use, after the apps are ready."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from flows.engine.attempts.step import Step as Step
    from flows.exceptions import BusinessError as BusinessError
    from flows.exceptions import DefinitionError as DefinitionError
    from flows.exceptions import PermanentError as PermanentError
    from flows.exceptions import RetryAfter as RetryAfter
    from flows.hooks import register as register
    from flows.operations.controls import close_breaker as close_breaker
    from flows.operations.controls import pause as pause
    from flows.operations.controls import resume as resume
    from flows.operations.definitions import publish as publish
    from flows.operations.definitions import switch as switch
    from flows.operations.interventions import cancel as cancel
    from flows.operations.interventions import retry as retry
    from flows.operations.interventions import skip as skip
    from flows.operations.interventions import take_error_route as take_error_route
    from flows.operations.messages import send as send
    from flows.operations.migration import migrate as migrate
    from flows.operations.reruns import rerun as rerun
    from flows.operations.starting import start as start
    from flows.operations.starting import start_many as start_many
    from flows.operations.tasks import claim_task as claim_task
    from flows.operations.tasks import complete_task as complete_task
    from flows.operations.tasks import release_task as release_task
    from flows.registry import delegate as delegate
    from flows.registry import gate as gate

_HOMES = {
    "flows.engine.attempts.step": ["Step"],
    "flows.exceptions": ["BusinessError", "DefinitionError", "PermanentError", "RetryAfter"],
    "flows.hooks": ["register"],
    "flows.operations.controls": ["close_breaker", "pause", "resume"],
    "flows.operations.definitions": ["publish", "switch"],
    "flows.operations.interventions": ["cancel", "retry", "skip", "take_error_route"],
    "flows.operations.messages": ["send"],
    "flows.operations.migration": ["migrate"],
    "flows.operations.reruns": ["rerun"],
    "flows.operations.starting": ["start", "start_many"],
    "flows.operations.tasks": ["claim_task", "complete_task", "release_task"],
    "flows.registry": ["delegate", "gate"],
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names}
_MODULES = ("models", "signals", "testing")


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"flows.{name}")
    if name not in _HOME_OF:
        raise AttributeError(f"module 'flows' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(_HOME_OF[name]), name)
    return value
