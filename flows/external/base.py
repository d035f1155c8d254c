"""What every view of the protocol shares: who may call it, and the form of its answers and errors."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from django.db import connections, transaction
from django.utils.log import log_response
from rest_framework.exceptions import NotAuthenticated
from rest_framework.negotiation import DefaultContentNegotiation
from rest_framework.parsers import JSONParser
from rest_framework.renderers import BaseRenderer, JSONRenderer
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from errorcodes import OptimisticLockingError
from errorcodes.rest import CodedErrorsMixin, exception_handler
from flows.exceptions import ClaimLost, NotPermitted, WrongState

PERMISSION = "flows.work_processinstance"

_TYPES = {400: "InvalidRequestException", 403: "AuthorizationException", 404: "RestException"}


def camunda_error(error: Exception, context: Mapping[str, Any]) -> Response:
    """Camunda's clients know no 409. They take 404 for a task that is gone, and look for a code in a 500."""
    response = exception_handler(error, context)
    body = response.data
    if response.status_code != 409:
        body["type"] = _TYPES.get(response.status_code, body["type"])
    elif isinstance(error, ClaimLost | WrongState):
        response.status_code, body["type"] = 404 if isinstance(error, ClaimLost) else 400, "RestException"
    else:
        response.status_code = 500
        if isinstance(error, OptimisticLockingError):
            body["type"] = "OptimisticLockingException"
        # A refusal is not the site's fault, and Django would mail every 500 to its admins.
        request = context["request"]._request
        log_response("%s: %s", body["type"], request.path, response=response, request=request, level="warning")
    return response


class _AlwaysJson(DefaultContentNegotiation):
    def select_renderer(self, request: Request, renderers: Any, format_suffix: Any = None) -> tuple[BaseRenderer, str]:
        return JSONRenderer(), JSONRenderer.media_type


class WorkerView(CodedErrorsMixin, APIView):
    schema = None
    parser_classes = [JSONParser]
    renderer_classes = [JSONRenderer]
    content_negotiation_class = _AlwaysJson  # type: ignore[assignment]
    versioning_class = None
    metadata_class = None

    @classmethod
    def as_view(cls, **initkwargs: Any) -> Any:
        # A long poll must hold no transaction, and a commit must fail while its error can still be the answer.
        view = super().as_view(**initkwargs)
        for alias in connections:
            view = transaction.non_atomic_requests(using=alias)(view)
        return view

    def get_exception_handler(self) -> Callable[..., Response]:
        return camunda_error

    def get_authenticate_header(self, request: Request) -> str | None:
        # DRF asks only the first class. By default that is the session's, which makes a wrong password a 403.
        return next(filter(None, (each.authenticate_header(request) for each in self.get_authenticators())), None)

    def check_permissions(self, request: Request) -> None:
        if not (request.user and request.user.is_authenticated):
            raise NotAuthenticated
        if not request.user.has_perm(PERMISSION):
            raise NotPermitted(f"An external worker needs the permission {PERMISSION}.")
