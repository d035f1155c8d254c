"""Converts the exceptions with which Django and the parser refuse a request into REST errors."""

import logging
from collections.abc import Iterator
from typing import Any

from django.core import exceptions as django
from django.http import Http404
from django.http.multipartparser import MultiPartParserError
from rest_framework import exceptions
from rest_framework.serializers import as_serializer_error
from rest_framework.settings import api_settings

from errorcodes.chains import passed_through

# A RecursionError is blamed on the request, and not the view, if the body is nested deeper than this.
SUSPECT_DEPTH = 100


class RequestDataTooBig(exceptions.APIException):
    status_code = 413
    default_detail = "The request's body is larger than this site accepts."


class BadRequest(exceptions.APIException):
    status_code = 400
    default_detail = "The request is malformed, or past one of this site's limits."


def as_refusal(error: Exception, request: Any) -> exceptions.APIException | None:
    if isinstance(error, django.SuspiciousOperation):
        logging.getLogger(f"django.security.{type(error).__name__}").error(
            "%s", error, exc_info=error, extra={"request": getattr(request, "_request", request)}
        )
    match error:
        case exceptions.APIException():
            return error
        case Http404():
            return exceptions.NotFound(_reason(error))
        case django.PermissionDenied():
            return exceptions.PermissionDenied(_reason(error))
        case django.ValidationError():
            return exceptions.ValidationError(as_serializer_error(error))
        case django.RequestDataTooBig():
            return RequestDataTooBig()
        case django.SuspiciousOperation() | django.BadRequest() | MultiPartParserError():
            return BadRequest()
        case RecursionError() if passed_through(error, "rest_framework.parsers", "parse") or _is_deep(request):
            return exceptions.ParseError("The request's body is nested too deeply.")
    return None


def problems(detail: Any, path: tuple[str, ...] = ()) -> Iterator[dict[str, Any]]:
    """A tree of validation errors as a flat list, each with the dotted path of its field."""
    if isinstance(detail, dict):
        for key, inner in detail.items():
            whole = key in (api_settings.NON_FIELD_ERRORS_KEY, django.NON_FIELD_ERRORS)
            yield from problems(inner, path if whole else (*path, str(key)))
    elif isinstance(detail, list):
        for index, inner in enumerate(detail):
            yield from problems(inner, (*path, str(index)) if isinstance(inner, dict | list) else path)
    else:
        yield {"field": ".".join(path) or None, "message": str(detail), "reason": getattr(detail, "code", None)}


def _reason(error: Exception) -> str | None:
    # Do not show the URL resolver's argument, a dict that lists the site's URL patterns.
    return str(error.args[0]) if error.args and not isinstance(error.args[0], dict) else None


def _is_deep(request: Any) -> bool:
    level = [getattr(request, "_full_data", None)]  # Unlike `data`, this never starts a parse.
    for _ in range(SUSPECT_DEPTH):
        containers = (each.values() if isinstance(each, dict) else each for each in level if type(each) in (dict, list))
        level = [child for container in containers for child in container or ()]
    return bool(level)
