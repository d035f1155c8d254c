"""Who may call what. Each operation names the Django permissions that admit a user to it."""

from __future__ import annotations

from typing import Any

from rest_framework.permissions import BasePermission
from rest_framework.request import Request

from flows.operations.permissions import has


class FlowPermissions(BasePermission):
    """Admits a signed-in user with any of the view's `required_permissions`. If there are none, signing in will do."""

    def has_permission(self, request: Request, view: Any) -> bool:
        user, required = request.user, getattr(view, "required_permissions", None)
        if required is None or not (user and user.is_authenticated and user.is_active):
            return False
        if not required:
            return True
        self.message = f"This needs the permission {' or '.join(required)}."
        return any(has(user, permission) for permission in required)
