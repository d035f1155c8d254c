"""Durable business processes over Django models. The public names load on first use, after the apps are ready."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from flows.engine.step import Step as Step
    from flows.exceptions import BusinessError as BusinessError
    from flows.exceptions import DefinitionError as DefinitionError
    from flows.exceptions import PermanentError as PermanentError
    from flows.exceptions import RetryAfter as RetryAfter
    from flows.hooks import register as register
    from flows.registry import delegate as delegate
    from flows.registry import gate as gate

_HOMES = {
    "flows.engine.step": ["Step"],
    "flows.exceptions": ["BusinessError", "DefinitionError", "PermanentError", "RetryAfter"],
    "flows.hooks": ["register"],
    "flows.registry": ["delegate", "gate"],
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names}


def __getattr__(name: str) -> Any:
    if name not in _HOME_OF:
        raise AttributeError(f"module 'flows' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(_HOME_OF[name]), name)
    return value
