from collections.abc import Callable
from typing import Any

from rest_framework.request import Request
from rest_framework.response import Response

from errorcodes.rest.handler import exception_handler
from errorcodes.rest.responses import ErrorResponse, answer_in_json
from errorcodes.rest.schema import AutoSchema


class CodedErrorsMixin:
    # Gives a view the error body, in JSON, and its schema, whatever the site's settings. List it before the view class.
    # This is no docstring because drf-spectacular would publish one as the description of every such view.

    schema: Any = AutoSchema()

    def get_exception_handler(self) -> Callable[..., Response]:
        return exception_handler

    def finalize_response(self, request: Request, response: Any, *args: Any, **kwargs: Any) -> Any:
        response = super().finalize_response(request, response, *args, **kwargs)  # type: ignore[misc]
        if isinstance(response, ErrorResponse):
            answer_in_json(response)
        return response
