"""What we rely on in Django REST framework and drf-spectacular that they do not document."""

import pytest
from django.core.exceptions import ValidationError
from django.db import connection, transaction
from drf_spectacular.openapi import AutoSchema
from drf_spectacular.utils import extend_schema
from rest_framework import authentication, exceptions, permissions, serializers, viewsets
from rest_framework.pagination import CursorPagination
from rest_framework.parsers import JSONParser
from rest_framework.request import Request
from rest_framework.serializers import as_serializer_error
from rest_framework.utils import json
from rest_framework.views import APIView, set_rollback

from errorcodes.chains import passed_through


def with_body(rf, body):
    return Request(rf.post("/", body, content_type="application/json"), parsers=[JSONParser()])


def test_request_keeps_djangos_request_as_request(rf):
    """errorcodes/rest/, flows/camunda/base.py"""
    original = rf.get("/")
    assert Request(original)._request is original


def test_full_data_holds_the_parsed_body_and_starts_no_parse(rf):
    """errorcodes/rest/refusals.py"""
    request = with_body(rf, "[1]")
    assert not isinstance(request._full_data, list)
    assert request.data == request._full_data == [1]


def test_a_bad_body_is_raised_from_the_parsers_parse(rf):
    """errorcodes/rest/refusals.py"""
    with pytest.raises(exceptions.ParseError) as raised:
        assert with_body(rf, "[").data
    assert passed_through(raised.value, "rest_framework.parsers", "parse")


def test_an_error_that_the_handler_declines_is_raised_from_raise_uncaught_exception(rf):
    """errorcodes/middleware.py"""

    class View(APIView):
        def get(self, request):
            raise ValueError

    with pytest.raises(ValueError) as raised:
        View.as_view()(rf.get("/"))
    assert passed_through(raised.value, "rest_framework.views", "raise_uncaught_exception")


def test_a_view_function_has_cls_initkwargs_and_actions(rf):
    """errorcodes/middleware.py"""
    plain, routed = APIView.as_view(schema=None), viewsets.ViewSet.as_view({"get": "list"})
    assert (plain.cls, plain.initkwargs) == (APIView, {"schema": None})
    view = routed.cls(**routed.initkwargs)
    view.action_map = routed.actions
    view.request = view.initialize_request(rf.get("/"))
    assert (view.action, view.get_exception_handler_context()["request"]) == ("list", view.request)


def test_an_exception_carries_its_challenge_as_auth_header_and_its_delay_as_wait(rf):
    """errorcodes/rest/handler.py"""

    class View(APIView):
        authentication_classes = [authentication.BasicAuthentication]
        permission_classes = [permissions.IsAuthenticated]

        def get_exception_handler(self):
            return lambda error, context: None

    with pytest.raises(exceptions.NotAuthenticated) as raised:
        View.as_view()(rf.get("/"))
    assert raised.value.auth_header.startswith("Basic")
    assert exceptions.Throttled(wait=3).wait == 3


@pytest.mark.django_db
@pytest.mark.parametrize("atomic_requests", [True, False])
def test_set_rollback_marks_the_transaction_only_under_atomic_requests(monkeypatch, atomic_requests):
    """errorcodes/rest/handler.py, flows/api/views.py"""
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", atomic_requests)
    with transaction.atomic():
        set_rollback()
        assert transaction.get_rollback() == atomic_requests


def test_as_serializer_error_converts_djangos_validation_error():
    """errorcodes/rest/refusals.py"""
    assert as_serializer_error(ValidationError({"name": "Too long."})) == {"name": ["Too long."]}
    assert as_serializer_error(ValidationError("Wrong.")) == {"non_field_errors": ["Wrong."]}


def test_a_serializer_looks_at_read_only_in_each_run_validation():
    """flows/serializers.py"""

    class Named(serializers.Serializer):
        name = serializers.CharField()

    serializer = Named()
    assert serializer.run_validation({"name": "sent"}) == {"name": "sent"}
    serializer.fields["name"].read_only = True
    assert serializer.run_validation({"name": "sent"}) == {}


def test_utils_json_refuses_what_is_not_a_number():
    """flows/api/wire.py"""
    with pytest.raises(ValueError, match="NaN"):
        json.loads("[NaN]")


def test_decode_cursor_gives_a_position_or_raises_not_found(rf):
    """flows/api/pages.py"""
    assert CursorPagination().decode_cursor(Request(rf.get("/", {"cursor": "cD03"}))).position == "7"
    with pytest.raises(exceptions.NotFound):
        CursorPagination().decode_cursor(Request(rf.get("/", {"cursor": "a"})))


def test_extend_schema_builds_on_the_schema_class_in_a_methods_kwargs():
    """flows/api/views.py"""

    class Ours(AutoSchema):
        pass

    def get(view, request):
        pass

    get.kwargs = {"schema": Ours}
    assert issubclass(extend_schema()(get).kwargs["schema"], Ours)
