"""One error body for every refusal, whatever the site's settings."""

import json
import os
import subprocess
import sys

import pytest
from rest_framework.authentication import BasicAuthentication
from rest_framework.throttling import UserRateThrottle
from rest_framework.views import APIView

from tests.api.calls import ROOT, Client, checked

CONTRARY = {
    "DEFAULT_PERMISSION_CLASSES": ["rest_framework.permissions.AllowAny"],
    "DEFAULT_RENDERER_CLASSES": ["rest_framework.renderers.BrowsableAPIRenderer"],
    "DEFAULT_PARSER_CLASSES": ["rest_framework.parsers.FormParser"],
    "DEFAULT_PAGINATION_CLASS": "rest_framework.pagination.LimitOffsetPagination",
    "DEFAULT_FILTER_BACKENDS": ["rest_framework.filters.OrderingFilter"],
    "DEFAULT_VERSIONING_CLASS": "rest_framework.versioning.NamespaceVersioning",
    "ALLOWED_VERSIONS": ["v2"],
    "PAGE_SIZE": 1,
    "DATETIME_FORMAT": "%d.%m.%Y",
    "DATETIME_INPUT_FORMATS": ["%d.%m.%Y"],
    "NON_FIELD_ERRORS_KEY": "general",
    "UNAUTHENTICATED_USER": None,
    "URL_FORMAT_OVERRIDE": "process",
    "STRICT_JSON": False,
}


@pytest.mark.parametrize(
    ("body", "media_type", "status"),
    [
        (b"{", "application/json", 400),
        (b"\xff", "application/json", 400),
        (b"null", "application/json", 400),
        (b'{"process": NaN}', "application/json", 400),
        (b'{"process": "\\ud800"}', "application/json", 400),
        (b'{"\\ud800": 1}', "application/json", 400),
        (b"[" * 100_000, "application/json", 400),
        (b" " * 3_000_000, "application/json", 413),
        (b"process=Flow", "application/x-www-form-urlencoded", 415),
        (b"process: Flow", "application/yaml", 415),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_bad_body(api, body, media_type, status):
    assert checked(api.post(ROOT + "instances/", body, content_type=media_type), status)["code"] is None


def test_a_huge_body_is_refused_unread(api, settings):
    settings.DATA_UPLOAD_MAX_MEMORY_SIZE = None
    checked(api.post(ROOT + "instances/", b"{}", content_type="application/json", CONTENT_LENGTH=str(10**10)), 413)


def test_a_body_of_no_stated_length_is_not_taken_for_an_empty_one(api):
    checked(api.post(ROOT + "instances/migrate/?all=true", headers={"Transfer-Encoding": "chunked"}), 400)


def test_wrong_addresses_and_methods(api):
    assert api.read("nothing/", 404)["code"] is None
    assert "slash" in api.send("instances", status=404)["message"]
    api.read("instances/x/", 404)
    api.read(f"instances/{10**30}/", 404)
    api.read("incidents/retry/", 405)
    checked(api.delete(ROOT + "instances/1/"), 405)


def test_a_browser_gets_json(api):
    checked(api.get(ROOT + "instances/", headers={"Accept": "text/html"}), 200)


def test_authentication_is_the_sites(db, monkeypatch):
    monkeypatch.setattr(APIView, "authentication_classes", [BasicAuthentication])
    response = Client().get(ROOT + "instances/")
    checked(response, 401)
    assert response["WWW-Authenticate"].startswith("Basic")


def test_throttles_are_the_sites(api, monkeypatch):
    monkeypatch.setattr(APIView, "throttle_classes", [type("Hourly", (UserRateThrottle,), {"rate": "1/hour"})])
    api.read("instances/")
    response = api.get(ROOT + "instances/")
    assert checked(response, 429)["retryable"] and int(response["Retry-After"]) > 1


def test_the_sites_other_settings_change_nothing():
    """DRF reads its settings on import, so the tests that would notice are run again in a site of their own."""
    chosen = "filters or next_attempt or public or browser or bad_body or pages or swapped or no_warning or misspelt"
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", os.path.dirname(__file__), "-k", chosen],
        env=os.environ | {"TEST_SETTINGS": json.dumps({"REST_FRAMEWORK": CONTRARY})},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout
