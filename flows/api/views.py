"""The base view of the API, and the `operation` decorator that declares each of its methods."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import wraps
from typing import Any, TypeVar

from django.conf import settings
from django.db import connections, transaction
from django.db.models import Model, QuerySet
from django.http import QueryDict
from django.utils.module_loading import import_string
from django.views.decorators.cache import never_cache
from drf_spectacular.utils import extend_schema
from rest_framework import exceptions
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from errorcodes.rest import AutoSchema, CodedErrorsMixin
from flows import conf
from flows.api import wire
from flows.api.fields import Input, Output, Query
from flows.api.pages import Pages
from flows.api.records import VisibleRecords
from flows.exceptions import MissingCode, NotFound
from flows.models import ProcessInstance

Row = TypeVar("Row", bound=Model)
Handler = Callable[..., Any]


def operation(
    name: str,
    *,
    needs: Sequence[str],
    returns: Any,
    query: type[Query] | None = None,
    body: type[Input] | None = None,
    **schema: Any,
) -> Callable[[Handler], Handler]:
    """Declare a view's method once, for the permission check, the validation and OpenAPI alike.

    The method is given `query` and `body` as validated, if it declares them. Any one of `needs` admits a user.
    """

    def declare(method: Handler) -> Handler:
        @wraps(method)
        def handler(view: FlowView, request: Request, **given: Any) -> Any:
            asked = _validated(query or Query, request.query_params)
            sent = _validated(body or Input, _body_of(request)) if request.method == "POST" else None
            given |= {"query": asked} if query else {}
            given |= {"body": sent} if body else {}
            return method(view, request, **given)

        # Use our schema class and not the site's: extend_schema looks for one in `kwargs` first.
        vars(handler).update(required_permissions=tuple(needs), kwargs={"schema": AutoSchema})
        about = " ".join((schema.pop("description", None) or method.__doc__ or "").split())
        return extend_schema(
            operation_id=f"flows_{name}",
            tags=[name.partition("_")[0]],
            description=f"{about}\n\nNeeds {' or '.join(f'`{each}`' for each in needs) or 'a signed-in user'}.",
            parameters=[*schema.pop("parameters", ()), *([query] if query else ())],
            request=schema.pop("request", body),
            responses=returns,
            **schema,
        )(handler)

    return declare


class FlowView(CodedErrorsMixin, APIView):
    # Only authentication and throttling are left to the site's settings.

    http_method_names = ["get", "head", "post"]
    renderer_classes = [wire.Renderer]
    parser_classes: Sequence[Any] = [wire.JSONParser]
    content_negotiation_class: Any = wire.Negotiation
    versioning_class = None
    pagination_class = Pages

    @classmethod
    def as_view(cls, **options: Any) -> Any:
        # Forbid caching, or a site-wide cache would give one user's answer to the next.
        view = never_cache(super().as_view(**options))
        # Opt out of ATOMIC_REQUESTS: a bulk action commits in chunks, and a refused call may still commit a cancel.
        for database in settings.DATABASES:
            view = transaction.non_atomic_requests(database)(view)
        return view

    @property
    def required_permissions(self) -> tuple[str, ...]:
        return getattr(getattr(self, str(self.request.method).lower(), None), "required_permissions", ())

    def get_permissions(self) -> list[Any]:
        return [import_string(conf.setting("PERMISSION_CLASS"))()]

    def get_authenticate_header(self, request: Any) -> str:
        # Take a challenge from any class. DRF asks only the first, by default the session's, and so answers 403.
        return next(filter(None, (each.authenticate_header(request) for each in self.get_authenticators())), "")

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        # Check the body's size before authenticating, because the session's CSRF check reads the body.
        wire.checked_length(request)
        super().initial(request, *args, **kwargs)

    def handle_exception(self, exc: Exception) -> Response:
        if isinstance(exc, MissingCode):
            # The definition needs code that is missing. Answer with a refusal, rather than log a crash on every call.
            exc.http_status = 409
        # Under ATOMIC_REQUESTS, DRF marks any open transaction for rollback. Undo that: these views open none,
        # so it belongs to a caller, such as a TestCase.
        healthy = [db for db in connections.all(initialized_only=True) if db.in_atomic_block and not db.needs_rollback]
        response = super().handle_exception(exc)
        for database in healthy:
            database.set_rollback(False)
        return response

    def find(self, rows: QuerySet[Row], id: int) -> Row:
        row = rows.filter(pk=id).first()
        if row is None:
            raise NotFound(f"There is no such {rows.model._meta.verbose_name}.")
        self.check_object_permissions(self.request, row)
        return row

    def show(self, serializer: type[Output], row: Any, status: int = 200) -> Response:
        return Response(serializer(row, context=self._context([row])).data, status)

    def show_all(self, serializer: type[Output], rows: Iterable[Any], status: int = 200) -> Response:
        return Response({"results": serializer(rows, many=True).data}, status)

    def show_page(self, serializer: type[Output], rows: QuerySet[Any], ordering: str = "-id") -> Response:
        pages = Pages()
        pages.ordering = ordering
        page = pages.paginate_queryset(rows, self.request) or []
        return pages.get_paginated_response(serializer(page, many=True, context=self._context(page)).data)

    def _context(self, rows: list[Any]) -> dict[str, Any]:
        instances = (row if isinstance(row, ProcessInstance) else row.instance for row in rows)
        return {"user": self.request.user, "records": VisibleRecords(self.request.user, instances)}


class NoSuchAddress(FlowView):
    schema = None

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        hint = "" if request.path.endswith("/") else " Its addresses end with a slash."
        raise exceptions.NotFound(f"The API has no such address.{hint}")


def _body_of(request: Request) -> Any:
    if not wire.checked_length(request):
        return {}
    # If middleware has already read a form body, DRF gives an empty QueryDict instead of refusing it.
    if isinstance(request.data, QueryDict):
        raise exceptions.UnsupportedMediaType(request.content_type)
    if not isinstance(request.data, dict):
        raise exceptions.ParseError("The body must be a JSON object.")
    return request.data


def _validated(serializer: type[Input], data: Any) -> Any:
    checking = serializer(data=data)
    checking.is_valid(raise_exception=True)
    return checking.validated_data
