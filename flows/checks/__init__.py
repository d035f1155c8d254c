"""System checks. Each names a mistake and its fix, and only those tagged `database` make queries."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from django.core.checks import CheckMessage, Tags, register

from flows.checks import databases, definitions, options, privileges, registrations, site

#: The tag of the checks that read only the settings and the registrations.
SETUP = "flows_setup"


def _register(find: Callable[[], Iterable[CheckMessage]], *tags: str) -> None:
    def check(**kwargs: Any) -> list[CheckMessage]:
        return list(find())

    register(check, "flows", *tags)


for _find in (
    site.missing_apps,
    site.cluster,
    options.mistakes,
    databases.configured,
    databases.routed,
    databases.tenants,
    registrations.delegates,
    registrations.repeats,
    registrations.gates,
    registrations.lifecycles,
):
    _register(_find, SETUP)
_register(definitions.shipped_files)
register(databases.server_isolation, "flows", Tags.database)
register(privileges.missing, "flows", Tags.database)
