"""The `FLOWS` setting: every key with its default. Read when used, so that tests can override it."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import timedelta
from functools import lru_cache
from typing import Any

import isodate
from django.conf import settings

DEFAULTS: Mapping[str, Any] = {
    # The django-q2 cluster that runs flows. "" is the main one, and None leaves them to `manage.py flows work`.
    "CLUSTER": "",
    # How many calls each worker process makes at once.
    "CONCURRENCY": 32,
    # How many database connections each worker process may have.
    "CONNECTIONS": 8,
    # Context managers, or their dotted paths. Each is given the step, and wraps every call.
    "CALL_CONTEXT": (),
    # How long an attempt may run when its step has no `timeLimit`.
    "TIME_LIMIT": "PT5M",
    # What a call gets that declares neither `retry` nor `onError`.
    "DEFAULT_RETRY": {"count": 2, "every": "PT10S"},
    # Names of the Django settings that `@config:NAME` may read.
    "CONFIG": (),
    # The site's address, such as "https://example.com", for the links in mail.
    "APP_URL": "",
    # By breaker name, overrides of BREAKER_DEFAULTS.
    "BREAKERS": {},
    # By name, a limit on calls: any of `rate`, `per` and `atOnce`.
    "LIMITS": {},
    # How many steps a path may take without waiting for a timer, an event or a person.
    "STEP_LIMIT": 5000,
    # How long finished instances are kept. None keeps them for ever.
    "KEEP": None,
    # How long a message and its idempotency key are kept after it was sent. None keeps them for ever.
    "MESSAGE_KEEP": "P7D",
    # How long a dead worker's claim lasts before another worker takes the step.
    "LEASE": "PT30S",
    # How late due work must be to count as overdue.
    "OVERDUE_AFTER": "PT2M",
    # The dotted path of the DRF permission class that guards the API.
    "PERMISSION_CLASS": "flows.api.permissions.FlowPermissions",
    # The longest that an external worker's long poll is held.
    "LONG_POLL_LIMIT": "PT30S",
}
BREAKER_DEFAULTS: Mapping[str, Any] = {
    "failures": 5,
    "probeAfter": "PT30S",
    "maxProbeAfter": "PT5M",
    "releaseOver": "PT10S",
    "giveUpAfter": "P1D",
}

MAX_VARS_BYTES = 256 * 1024


def setting(key: str) -> Any:
    given = getattr(settings, "FLOWS", {})
    # The checks read settings too, and must live to say that FLOWS is not a dict.
    return given.get(key, DEFAULTS[key]) if isinstance(given, dict) else DEFAULTS[key]


def main_cluster() -> str:
    """The name of the django-q2 cluster that `manage.py qcluster` starts by default."""
    options = getattr(settings, "Q_CLUSTER", None) or {}
    return str(options.get("cluster_name", options.get("name", "default")))


def breaker_settings(name: str) -> Mapping[str, Any]:
    return {**BREAKER_DEFAULTS, **setting("BREAKERS").get(name, {})}


@lru_cache(maxsize=64)
def seconds(duration: str | timedelta) -> float:
    """A duration in a setting, written as ISO 8601 text or as a timedelta. A month counts as 30 days."""
    parsed = isodate.parse_duration(duration) if isinstance(duration, str) else duration
    if isinstance(parsed, isodate.Duration):
        parsed = parsed.tdelta + timedelta(days=float(parsed.years * 365 + parsed.months * 30))
    return float(parsed.total_seconds())
