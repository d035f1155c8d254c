"""Checks that the apps the engine needs are installed, and that django-q2 is configured."""

from __future__ import annotations

from collections.abc import Iterator

from django.apps import apps
from django.conf import settings
from django.core.checks import CheckMessage, Error, Warning

from flows import conf

_APPS = ("django.contrib.auth", "django.contrib.contenttypes", "django_q", "rest_framework", "errorcodes")
_EXAMPLE = 'Q_CLUSTER = {"orm": "default", "timeout": 60, "retry": 120}'


def missing_apps() -> Iterator[CheckMessage]:
    for app in _APPS:
        if not apps.is_installed(app) and (app != "django_q" or conf.setting("CLUSTER") is not None):
            yield Error(f"flows needs the app {app}.", hint=f'Add "{app}" to INSTALLED_APPS.', id="flows.E001")


def cluster() -> Iterator[CheckMessage]:
    if conf.setting("CLUSTER") is None:
        return
    options = getattr(settings, "Q_CLUSTER", None)
    if not isinstance(options, dict):
        message = "Q_CLUSTER is not set to a dict, so no worker can run a flow."
        yield Error(message, hint=f"Add to the settings: {_EXAMPLE}", id="flows.E002")
        return
    # Look for a broker. An empty `redis` or `sqs` counts: it means that broker, with its client's defaults.
    is_chosen = any(options.get(key) for key in ("orm", "django_redis", "mongo", "iron_mq", "broker_class"))
    if not is_chosen and all(options.get(key) is None for key in ("redis", "sqs")):
        yield Error(
            "Q_CLUSTER chooses no broker, so django-q2 would look for Redis on localhost.",
            hint='Add "orm": "default" to use the database, or "redis": {} if Redis on localhost is what you want.',
            id="flows.E003",
        )
    if options.get("orm") and options["orm"] not in list(settings.DATABASES):
        yield Error(
            f'Q_CLUSTER["orm"] is {options["orm"]!r}, which is not a database.',
            hint=f"Give one of the aliases in DATABASES: {', '.join(settings.DATABASES)}.",
            id="flows.E003",
        )
    if options.get("sync"):
        yield Warning(
            'Q_CLUSTER["sync"] does not run flows inline, and with it qcluster forks its workers without closing'
            " their database connections.",
            hint="Remove the key and run `manage.py qcluster`. In tests, call flows.testing.advance().",
            id="flows.W001",
        )
