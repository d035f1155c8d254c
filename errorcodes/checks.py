"""System checks of the app's settings, so that a bad one is found before an error needs a code."""

from collections.abc import Callable, Iterator
from difflib import get_close_matches
from typing import Any

from django.conf import settings
from django.core.checks import CheckMessage, Error, Warning

from errorcodes import conf

MIDDLEWARE = "errorcodes.middleware.CommitErrorMiddleware"


def check_settings(**kwargs: Any) -> list[CheckMessage]:
    return [*_switches(), *_classes(), *_idle_providers(), *_misspellings()]


def check_middleware(**kwargs: Any) -> list[CheckMessage]:
    if MIDDLEWARE in settings.MIDDLEWARE or not any(db.get("ATOMIC_REQUESTS") for db in settings.DATABASES.values()):
        return []
    message = "MIDDLEWARE was replaced after start-up, so a commit that fails under ATOMIC_REQUESTS gets no code."
    return [Error(message, hint=f"Add {MIDDLEWARE!r} to the end of MIDDLEWARE.", id="errorcodes.E004")]


def _switches() -> Iterator[CheckMessage]:
    for name in (conf.DISABLE, conf.DISABLE_BUILTIN):
        if not isinstance(value := conf.get(name), bool):
            yield Error(f"{name} must be True or False, not {value!r}.", id="errorcodes.E001")


def _classes() -> Iterator[CheckMessage]:
    provider_hint = "Give the dotted path of a subclass of errorcodes.ExceptionCodeProvider that takes no arguments."
    for name in (conf.CUSTOM_PROVIDER, conf.BUILTIN_PROVIDER):
        yield from _loads(name, conf.provider, provider_hint, "errorcodes.E002")
    if hasattr(settings, conf.GLOSSARY_PERMISSION):
        permission_hint = "Give the dotted path of a REST framework permission class."
        yield from _loads(conf.GLOSSARY_PERMISSION, _permission, permission_hint, "errorcodes.E003")


def _permission(name: str) -> object:
    return conf.imported_class(name)().has_permission


def _loads(name: str, load: Callable[[str], object], hint: str, id: str) -> Iterator[CheckMessage]:
    try:
        load(name)
    except Exception as error:
        yield Error(f"{name} is {conf.get(name)!r}, which cannot be used: {error}", hint=hint, id=id)


def _idle_providers() -> Iterator[CheckMessage]:
    if conf.get(conf.DISABLE) and conf.get(conf.CUSTOM_PROVIDER):
        yield Warning(f"{conf.CUSTOM_PROVIDER} is never asked while {conf.DISABLE} is on.", id="errorcodes.W001")


def _misspellings() -> Iterator[CheckMessage]:
    for name in dir(settings):
        if name not in conf.DEFAULTS and (meant := get_close_matches(name, conf.DEFAULTS, n=1, cutoff=0.92)):
            yield Error(f"{name} is not a setting.", hint=f"Did you mean {meant[0]}?", id="errorcodes.E005")
