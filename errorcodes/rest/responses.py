"""Builds the error response, and renders it as JSON."""

from collections.abc import Iterable, Mapping
from typing import Any

from rest_framework.renderers import JSONRenderer
from rest_framework.response import Response

RETRY_AFTER_SECONDS = 1


class ErrorRenderer(JSONRenderer):
    # Escape all but ASCII: a message may quote half of a surrogate pair, which UTF-8 cannot encode.
    ensure_ascii = True


class ErrorResponse(Response):
    def __init__(
        self,
        *,
        status: int,
        type: str,
        message: str,
        code: int | None = None,
        retryable: bool = False,
        details: Iterable[Mapping[str, Any]] = (),
    ) -> None:
        body = {"type": type, "message": message, "code": code, "retryable": retryable, "details": list(details)}
        super().__init__(body, status=status, exception=True)
        if retryable:
            self["Retry-After"] = RETRY_AFTER_SECONDS

    @property
    def rendered_content(self) -> Any:
        if isinstance(self.accepted_renderer, JSONRenderer):
            answer_in_json(self)
        return super().rendered_content


def answer_in_json(response: Response) -> None:
    response.accepted_renderer = ErrorRenderer()
    response.accepted_media_type = ErrorRenderer.media_type
    response.renderer_context = {}  # type: ignore[attr-defined]
