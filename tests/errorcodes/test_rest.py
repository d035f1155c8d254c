import copy

import pytest
from asgiref.sync import async_to_sync
from django.core import exceptions as django
from django.db import IntegrityError, connection, transaction
from django.http import Http404
from rest_framework import exceptions
from rest_framework.renderers import StaticHTMLRenderer

import errorcodes
from errorcodes import EngineError, OptimisticLockingError
from tests.errorcodes.urls import Basket, Mixed, Plain
from tests.shop.models import LedgerEntry, Payment

pytestmark = [pytest.mark.django_db, pytest.mark.urls("tests.errorcodes.urls")]


@pytest.fixture(params=["plain", "mixed"])
def post(request, client, settings, monkeypatch):
    """Posts to a view that does `work`, and that has either the site's exception handler or the mixin."""
    if request.param == "plain":
        settings.REST_FRAMEWORK = {"EXCEPTION_HANDLER": "errorcodes.rest.exception_handler"}

    def post(work=lambda request: request.data, body="{}", content_type="application/json", method="POST", **extra):
        monkeypatch.setattr(Plain, "work", work)
        response = client.generic(method, f"/{request.param}/", body, content_type, **extra)
        assert list(response.json()) == ["type", "message", "code", "retryable", "details"]
        assert response.json()["retryable"] == ("Retry-After" in response)
        return response

    return post


def raising(error, cause=None):
    def work(request=None):
        raise error from cause

    return work


def outcome(response):
    return response.status_code, response.json()["code"], response.json()["retryable"]


@pytest.mark.parametrize(
    "error, expected",
    [
        (EngineError("Failed."), (500, 0, False)),
        (EngineError("Half a pair: \ud800", 22222), (500, 22222, False)),
        (OptimisticLockingError("Stale."), (409, 1, True)),
        (exceptions.NotAuthenticated(), (401, None, False)),
        (django.PermissionDenied(), (403, None, False)),
        (Http404("No such invoice."), (404, None, False)),
        (exceptions.Throttled(wait=7), (429, None, True)),
        (exceptions.ValidationError([]), (400, None, False)),
        (django.ValidationError({"total": "Too high."}), (400, None, False)),
        (django.TooManyFieldsSent(), (400, None, False)),
        (RecursionError(), (500, None, False)),
    ],
)
def test_one_body_for_every_error(post, error, expected):
    assert outcome(post(raising(error))) == expected


def test_an_engine_error_shapes_its_response(post):
    error = EngineError("The card was declined.", errorcodes.register(22222, name="DECLINED", retryable=True))
    error.http_status, error.details = 402, [{"card": 4}]
    response = post(raising(error))
    assert response.status_code == 402
    assert list(response.json().values()) == ["EngineError", "The card was declined.", 22222, True, [{"card": 4}]]


def test_headers_are_kept(post):
    assert post(raising(exceptions.Throttled(wait=7)))["Retry-After"] == "7"
    assert post(raising(exceptions.NotAuthenticated()))["WWW-Authenticate"].startswith("Basic")


def test_a_rest_error_has_the_code_of_its_cause(post):
    assert outcome(post(raising(exceptions.NotFound(), EngineError("Gone.", 22222)))) == (404, 22222, False)


def test_with_the_feature_off_the_code_is_zero_and_not_null(post, settings):
    settings.DISABLE_EXCEPTION_CODE = True
    assert outcome(post(raising(OptimisticLockingError("Stale.")))) == (409, 0, False)


@pytest.mark.parametrize(
    "work, code",
    [
        (raising(ValueError("secret")), None),
        (raising(errorcodes.coded(ValueError("secret"))), 0),
        (lambda request: connection.cursor().execute("SELECT secret FROM nowhere"), 0),
    ],
)
def test_a_fault_is_logged_and_not_shown(post, caplog, settings, work, code):
    settings.DEBUG = True
    response = post(work)
    assert outcome(response) == (500, code, False)
    assert b"secret" not in response.content
    (record,) = [record for record in caplog.records if record.name == "django.request"]
    assert record.levelname == "ERROR"
    assert record.exc_info[1].args


def test_bad_requests(post, settings):
    assert outcome(post(body="{")) == (400, None, False)
    assert outcome(post(body=b'"\xff"')) == (400, None, False)
    assert outcome(post(method="PUT")) == (405, None, False)
    assert outcome(post(content_type="text/csv")) == (415, None, False)
    assert outcome(post(body="[" * 200_000)) == (400, None, False)
    assert outcome(post(lambda request: copy.deepcopy(request.data), "[" * 600 + "]" * 600)) == (400, None, False)
    settings.DATA_UPLOAD_MAX_MEMORY_SIZE = 10
    assert outcome(post(body='"far too much text"')) == (413, None, False)


def test_invalid_fields_are_listed(post):
    body = '{"lines": [{"amount": 1}, {"amount": "x"}, 3]}'
    answer = post(lambda request: Basket(data=request.data).is_valid(raise_exception=True), body).json()
    assert [(each["field"], each["reason"]) for each in answer["details"]] == [
        ("name", "required"),
        ("lines.1.amount", "invalid"),
        ("lines.2", "invalid"),
    ]
    assert answer["message"] == "name: This field is required. (2 more in the details.)"


def test_the_mixin_answers_in_json_whatever_the_renderers(client, monkeypatch):
    monkeypatch.setattr(Mixed, "renderer_classes", [StaticHTMLRenderer])
    assert client.get("/mixed/").json()["type"] == "MethodNotAllowed"
    assert outcome(client.get("/mixed/", headers={"Accept": "text/csv"})) == (406, None, False)


@pytest.mark.django_db(transaction=True)
@pytest.mark.usefixtures("atomic_requests")
class TestAtomicRequests:
    @pytest.mark.parametrize("error", [EngineError("No."), ValueError(), exceptions.NotFound()])
    def test_an_error_rolls_back(self, post, error):
        post(raising(error))
        assert not LedgerEntry.objects.exists()

    def test_a_foreign_key_that_fails_at_the_commit(self, post):
        response = post(lambda request: Payment.objects.create(invoice_id=987654))
        assert outcome(response) == (409, 10001, False)
        assert b"987654" not in response.content
        assert not LedgerEntry.objects.exists()

    def test_under_asgi(self, async_client, monkeypatch):
        monkeypatch.setattr(Plain, "work", lambda request: Payment.objects.create(invoice_id=987654))
        assert outcome(async_to_sync(async_client.post)("/mixed/")) == (409, 10001, False)

    def test_a_handler_that_wraps_ours_sees_the_commit_too(self, client, settings):
        settings.REST_FRAMEWORK = {"EXCEPTION_HANDLER": "tests.errorcodes.urls.site_handler"}
        response = client.post("/entries/")
        assert (outcome(response), response["X-Seen"]) == ((409, 10001, False), "create POST")

    def test_a_site_without_the_handler_is_left_alone(self, client):
        with pytest.raises(IntegrityError):
            client.post("/entries/")

    def test_what_is_committed_is_never_called_retryable(self, post):
        response = post(lambda request: transaction.on_commit(raising(OptimisticLockingError("Stale."))))
        assert (outcome(response), LedgerEntry.objects.count()) == ((409, 1, False), 1)
