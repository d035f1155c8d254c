"""Reads the app's settings on each use, and loads the providers that they name."""

from functools import cache
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.utils.module_loading import import_string

from errorcodes.codes import BUILTIN_CODES, is_reserved
from errorcodes.providers import ExceptionCodeProvider

DISABLE = "DISABLE_EXCEPTION_CODE"
DISABLE_BUILTIN = "DISABLE_BUILTIN_EXCEPTION_CODE_PROVIDER"
CUSTOM_PROVIDER = "CUSTOM_EXCEPTION_CODE_PROVIDER"
BUILTIN_PROVIDER = "BUILTIN_EXCEPTION_CODE_PROVIDER"
GLOSSARY_PERMISSION = "EXCEPTION_CODE_GLOSSARY_PERMISSION"

DEFAULTS = {
    DISABLE: False,
    DISABLE_BUILTIN: False,
    CUSTOM_PROVIDER: None,
    BUILTIN_PROVIDER: "errorcodes.providers.BuiltinProvider",
    GLOSSARY_PERMISSION: "rest_framework.permissions.IsAuthenticated",
}


def get(name: str) -> Any:
    value = getattr(settings, name, None)
    return DEFAULTS[name] if value is None else value


def builtin_provider_is_on() -> bool:
    return not (get(DISABLE) or get(DISABLE_BUILTIN))


def can_occur(code: int) -> bool:
    """Whether a failure can get this code under the current settings, so that catching it makes sense."""
    if not is_reserved(code):
        return True
    if builtin_provider_is_on():
        return code in BUILTIN_CODES or get(BUILTIN_PROVIDER) != DEFAULTS[BUILTIN_PROVIDER]
    # Nothing is reserved now, but only a custom provider can take over the codes of the engine's own errors.
    return code not in BUILTIN_CODES or (not get(DISABLE) and bool(get(CUSTOM_PROVIDER)))


def imported_class(name: str) -> type:
    path = get(name)
    found = import_string(path) if isinstance(path, str) else None
    if not isinstance(found, type):
        raise ImproperlyConfigured(f"{path!r} is not the dotted path of a class.")
    return found


def provider(name: str) -> ExceptionCodeProvider | None:
    return _instance(imported_class(name)) if get(name) else None


@cache
def _instance(cls: type) -> ExceptionCodeProvider:
    if not issubclass(cls, ExceptionCodeProvider):
        raise ImproperlyConfigured(f"{cls.__name__} does not extend errorcodes.ExceptionCodeProvider.")
    return cls()
