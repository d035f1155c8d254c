"""Who may call what. Each operation names the Django permissions that admit a user to it."""

from __future__ import annotations

from typing import Any

from django.contrib.auth import get_permission_codename
from django.db.models import Model
from rest_framework.permissions import BasePermission
from rest_framework.request import Request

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


class FlowPermissions(BasePermission):
    """Admits a signed-in user who has any of the view's `required_permissions`, or if it lists none."""

    def has_permission(self, request: Request, view: Any) -> bool:
        user, required = request.user, getattr(view, "required_permissions", None)
        if required is None or not (user and user.is_authenticated and user.is_active):
            return False
        if not required:
            return True
        self.message = f"This needs the permission {' or '.join(required)}."
        return any(has(user, permission) for permission in required)


def has(user: Any, permission: str) -> bool:
    """A site may have no anonymous user, or a user model without permissions."""
    return hasattr(user, "has_perm") and bool(user.has_perm(permission))


def may_view(user: Any, model: type[Model]) -> bool:
    """As in the admin, whoever may change a model may view it."""
    meta = model._meta
    return any(has(user, f"{meta.app_label}.{get_permission_codename(verb, meta)}") for verb in ("view", "change"))
