"""The base view of the protocol: who may call it, and the format of its responses and errors."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from django.utils.log import log_response
from rest_framework.exceptions import PermissionDenied
from rest_framework.response import Response

from errorcodes import OptimisticLockingError
from errorcodes.rest import exception_handler
from flows.api.views import FlowView
from flows.exceptions import ClaimLost, NotPermitted, WrongState
from flows.operations.permissions import WORK

_TYPES = {400: "InvalidRequestException", 403: "AuthorizationException", 404: "RestException"}


def camunda_error(error: Exception, context: Mapping[str, Any]) -> Response:
    """Build an error response as Camunda would.

    Its clients do not handle 409. They expect 404 for a task that is gone, and read an error's code from a 500.
    """
    response = exception_handler(NotPermitted(str(error)) if isinstance(error, PermissionDenied) else error, context)
    body = response.data
    if response.status_code != 409:
        body["type"] = _TYPES.get(response.status_code, body["type"])
    elif isinstance(error, ClaimLost | WrongState):
        response.status_code, body["type"] = 404 if isinstance(error, ClaimLost) else 400, "RestException"
    else:
        response.status_code = 500
        if isinstance(error, OptimisticLockingError):
            body["type"] = "OptimisticLockingException"
        # Log this 500 as a warning. It is a refusal, and Django would mail an error to the site's admins.
        request = context["request"]._request
        log_response("%s: %s", body["type"], request.path, response=response, request=request, level="warning")
    return response


class WorkerView(FlowView):
    """Base of the external workers' views. It opens no transaction, so a long poll holds none."""

    schema = None
    http_method_names = ["get", "head", "post", "put", "delete"]
    required_permissions = (WORK,)

    def get_exception_handler(self) -> Callable[..., Response]:
        return camunda_error
