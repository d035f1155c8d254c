"""Graphs of stored definitions, cached by the hash of their text."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from typing import Any

from django.conf import settings
from django.core.signals import setting_changed
from django.dispatch import receiver
from django.utils import translation

from flows import language
from flows.exceptions import DefinitionError
from flows.language.graph import Defective, Process
from flows.registry import registry

_MOST_CACHED = 500

_cache: dict[tuple[str, int], Process] = {}


def digest_of(source: str) -> str:
    return hashlib.sha256(source.encode()).hexdigest()[:32]


def cached(digest: str) -> Process | None:
    return _cache.get((digest, registry.revision))


def graph(digest: str, stored: Callable[[], tuple[str, str]]) -> Process:
    """Return the cached graph, or compile it. `stored` gives the process's name and source, and is called only then."""
    key = digest, registry.revision
    found = _cache.get(key)
    if found is None:
        if len(_cache) >= _MOST_CACHED:
            _cache.clear()
        name, source = stored()
        try:
            # The graph is shared, so what it says of its defects must not be in the language of one request.
            with translation.override(settings.LANGUAGE_CODE):
                found = _cache[key] = language.load(source)
        except DefinitionError as error:
            found = _cache[key] = _unreadable(name, source, error)
        except Exception as error:
            # Not cached, since it may pass: the function that gives a field's choices may have failed.
            found = _unreadable(name, source, error)
    return found


def _unreadable(name: str, source: str, error: Exception) -> Process:
    """Return a process whose only step stalls. The user's save must succeed, and an operator must see an incident."""
    reason = f"The stored definition of {name} can no longer be read: {error}"
    step = Defective(name="start", line=1, reason=reason)
    return Process(name=name, source=source, steps={step.name: step}, defect=reason)


@receiver(setting_changed)
def _forget(**kwargs: Any) -> None:
    _cache.clear()
