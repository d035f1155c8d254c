"""Graphs of stored definitions, cached by the hash of their text."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from typing import Any

from django.core.signals import setting_changed
from django.dispatch import receiver

from flows import language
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
        found = _cache[key] = _load(*stored())
    return found


def _load(name: str, source: str) -> Process:
    """Compile a stored definition. One that cannot be read becomes a process whose only step stalls."""
    try:
        return language.load(source)
    except Exception as error:
        # Not raised: the user's save must still succeed, and an operator must see the problem as an incident.
        reason = f"The stored definition of {name} can no longer be read: {error}"
        step = Defective(name="start", line=1, reason=reason)
        return Process(name=name, source=source, steps={step.name: step}, defect=reason)


@receiver(setting_changed)
def _forget(**kwargs: Any) -> None:
    _cache.clear()
