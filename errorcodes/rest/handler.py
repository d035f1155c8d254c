"""Turns any exception of a view into the error body."""

import math
from collections.abc import Mapping
from typing import Any

from django.utils.log import log_response
from rest_framework import exceptions
from rest_framework.views import set_rollback

from errorcodes.assignment import coded, wraps_foreign_error
from errorcodes.chains import causes, passed_through
from errorcodes.databases import is_database_error
from errorcodes.entries import is_retryable
from errorcodes.exceptions import EngineError, PersistenceError
from errorcodes.rest.refusals import as_refusal, problems
from errorcodes.rest.responses import RETRY_AFTER_SECONDS, ErrorResponse

UNEXPECTED = "The server met an unexpected error."


def exception_handler(exc: Exception, context: Mapping[str, Any]) -> ErrorResponse:
    """For REST_FRAMEWORK["EXCEPTION_HANDLER"]. It answers every exception, and logs those that are the site's fault."""
    request = context.get("request")
    error = coded(exc) if is_database_error(exc) else exc
    if isinstance(error, EngineError):
        response = _engine_response(coded(error))
    elif (refusal := as_refusal(error, request)) is not None:
        response = _refusal_response(refusal, error.__cause__)
    else:
        response = ErrorResponse(status=500, type="InternalServerError", message=UNEXPECTED)

    # Log server errors, and database errors too, since the response leaves out their details.
    if response.status_code >= 500 or isinstance(error, PersistenceError):
        original: Any = getattr(request, "_request", None)
        path = getattr(original, "path", "")
        log_response("%s: %s", response.reason_phrase, path, response=response, request=original, exception=exc)
    set_rollback()
    return response


def _engine_response(error: EngineError) -> ErrorResponse:
    return ErrorResponse(
        status=error.http_status,
        type=type(error).__name__,
        message=UNEXPECTED if wraps_foreign_error(error) else str(error.message),
        code=error.code,
        retryable=_is_safe_to_repeat(error),
        details=error.details or (),
    )


def _refusal_response(refusal: exceptions.APIException, cause: BaseException | None) -> ErrorResponse:
    engine_error = coded(cause) if isinstance(cause, EngineError) else None
    details = list(problems(refusal.detail)) if isinstance(refusal.detail, dict | list) else []
    response = ErrorResponse(
        status=refusal.status_code,
        type=type(refusal).__name__,
        message=_summary(details) if details else str(refusal.detail or refusal.default_detail),
        code=None if engine_error is None else engine_error.code,
        retryable=isinstance(refusal, exceptions.Throttled) or _is_safe_to_repeat(engine_error),
        details=details,
    )
    if challenge := getattr(refusal, "auth_header", None):
        response["WWW-Authenticate"] = challenge
    if wait := getattr(refusal, "wait", None):
        response["Retry-After"] = max(math.ceil(wait), RETRY_AFTER_SECONDS)
    return response


def _summary(details: list[dict[str, Any]]) -> str:
    field, message = details[0]["field"], details[0]["message"]
    more = f" ({len(details) - 1} more in the details.)" if len(details) > 1 else ""
    return f"{field}: {message}{more}" if field else f"{message}{more}"


def _is_safe_to_repeat(error: EngineError | None) -> bool:
    if error is None or not is_retryable(error.code):
        return False
    # When a commit hook fails the work is already stored, and repeating the request would do it twice.
    return not any(passed_through(link, "django.db.backends", "run_and_clear_commit_hooks") for link in causes(error))
