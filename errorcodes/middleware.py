"""Catches what fails outside a REST view's own error handling: above all, the commit of ATOMIC_REQUESTS."""

from typing import Any

from django.http import HttpRequest, HttpResponse
from django.utils.deprecation import MiddlewareMixin

from errorcodes.chains import passed_through
from errorcodes.databases import is_database_error


class CommitErrorMiddleware(MiddlewareMixin):
    """Passes a failed commit, or the like, to the REST view's exception handler. The app installs this itself."""

    def process_exception(self, request: HttpRequest, exception: Exception) -> HttpResponse | None:
        function: Any = getattr(request.resolver_match, "func", None)
        is_rest_view = hasattr(getattr(function, "cls", None), "get_exception_handler")
        if not is_rest_view or passed_through(exception, "rest_framework.views", "raise_uncaught_exception"):
            return None

        # Import DRF late: it reads its settings on import, and a site with no REST view need not load it.
        from rest_framework.response import Response

        from errorcodes.rest.handler import exception_handler
        from errorcodes.rest.responses import answer_in_json

        view = _rebuilt_view(function, request)
        handler = view.get_exception_handler()
        # A site's own handler may be a wrapper of ours, so it is offered the database's errors too.
        if handler is not exception_handler and not is_database_error(exception):
            return None
        response: HttpResponse | None = handler(exception, view.get_exception_handler_context())
        if isinstance(response, Response):
            answer_in_json(response)
            response.render()
        return response


def _rebuilt_view(function: Any, request: Any) -> Any:
    """Make a new instance of the view, for the handler's context. The one that served the request is gone."""
    view = function.cls(**function.initkwargs)
    view.action_map = getattr(function, "actions", {})
    view.setup(request, *request.resolver_match.args, **request.resolver_match.kwargs)
    view.request = view.initialize_request(request)
    view.headers = {}
    return view
