"""The permissions that the admin and the APIs ask for. The operations themselves ask for none."""

from __future__ import annotations

from typing import Any

from django.contrib.auth import get_permission_codename
from django.db.models import Model

VIEW_DEFINITIONS = "flows.view_processdefinition"
PUBLISH = "flows.publish_processdefinition"
PAUSE = "flows.pause_processdefinition"
VIEW_INSTANCES = "flows.view_processinstance"
START = "flows.start_processinstance"
CANCEL = "flows.cancel_processinstance"
RERUN = "flows.rerun_processinstance"
MIGRATE = "flows.migrate_processinstance"
MONITOR = "flows.monitor_processinstance"
VIEW_INCIDENTS = "flows.view_incident"
VIEW_TRACEBACKS = "flows.view_traceback"
RETRY = "flows.retry_incident"
SKIP = "flows.skip_incident"
ROUTE = "flows.route_incident"
VIEW_TASKS = "flows.view_usertask"
VIEW_MESSAGES = "flows.view_message"
SEND = "flows.send_message"
WORK = "flows.work_processinstance"


def has(user: Any, permission: str) -> bool:
    """Whether the user has the permission. False for None, and for a user model without permissions."""
    return hasattr(user, "has_perm") and bool(user.has_perm(permission))


def may_view(user: Any, model: type[Model]) -> bool:
    """As in the admin, whoever may change a model may view it."""
    meta = model._meta
    return any(has(user, f"{meta.app_label}.{get_permission_codename(verb, meta)}") for verb in ("view", "change"))
