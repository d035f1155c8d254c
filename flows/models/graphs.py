"""Graphs of stored definitions, cached by their digest.

That is the hash of the text. On a site that has renamed a model or a field it ends in a stamp, which each rename
changes, since the text may then mean something else.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from typing import Any

from django.conf import settings
from django.core.signals import setting_changed
from django.dispatch import receiver
from django.utils import translation

from flows import language
from flows.db.primary import nonce
from flows.exceptions import DefinitionError
from flows.language import former
from flows.language.graph import Defective, Process
from flows.models.renames import Rename
from flows.registry import registry

_MOST_CACHED = 500
#: How much of a digest a stamp leaves as it is.
UNSTAMPED = 24

_cache: dict[tuple[str, int], Process] = {}


def digest_of(source: str) -> str:
    return hashlib.sha256(source.encode()).hexdigest()[:32]


def restamped(digest: str) -> str:
    return digest[:UNSTAMPED] + nonce()[UNSTAMPED:]


def digest_to_publish(source: str) -> str:
    return restamped(digest_of(source)) if Rename.objects.exists() else digest_of(source)


def cached(digest: str) -> Process | None:
    return _cache.get((digest, registry.revision))


def graph(digest: str, stored: Callable[[], tuple[int, str, str]]) -> Process:
    """Return the cached graph, or compile it. `stored` gives the definition's id, name and source, only then."""
    key = digest, registry.revision
    found = _cache.get(key)
    if found is None:
        if len(_cache) >= _MOST_CACHED:
            _cache.clear()
        definition_id, name, source = stored()
        names = former.NONE if digest == digest_of(source) else Rename.objects.former_names(definition_id)
        try:
            # The graph is shared, so what it says of its defects must not be in the language of one request.
            with translation.override(settings.LANGUAGE_CODE):
                found = _cache[key] = language.load(source, names)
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
