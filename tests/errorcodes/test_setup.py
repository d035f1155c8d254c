import subprocess
import sys

import pytest
from django.core.checks import run_checks
from django.db import connection


def reported():
    return [message.id.removeprefix("errorcodes.") for message in run_checks(tags=["errorcodes"])]


def python(source):
    return subprocess.run([sys.executable, "-c", source], stdout=subprocess.PIPE, text=True, check=True).stdout.strip()


def test_good_settings_pass(provider):
    assert reported() == []


@pytest.mark.parametrize(
    "name, value, expected",
    [
        ("DISABLE_EXCEPTION_CODE", "false", "E001"),
        ("DISABLE_BUILTIN_EXCEPTION_CODE_PROVIDER", 1, "E001"),
        ("CUSTOM_EXCEPTION_CODE_PROVIDER", "nowhere.Provider", "E002"),
        ("CUSTOM_EXCEPTION_CODE_PROVIDER", "decimal.Decimal", "E002"),
        ("CUSTOM_EXCEPTION_CODE_PROVIDER", "tests.errorcodes.providers.NeedsArguments", "E002"),
        ("CUSTOM_EXCEPTION_CODE_PROVIDER", ["tests.errorcodes.providers.Silent"], "E002"),
        ("BUILTIN_EXCEPTION_CODE_PROVIDER", "os.getcwd", "E002"),
        ("EXCEPTION_CODE_GLOSSARY_PERMISSION", "decimal.Decimal", "E003"),
        ("DISABLE_EXCEPTION_CODES", True, "E005"),
    ],
)
def test_a_bad_setting_fails_check(settings, name, value, expected):
    setattr(settings, name, value)
    assert reported() == [expected]


def test_a_provider_that_is_never_asked_is_pointed_out(settings, provider):
    settings.DISABLE_EXCEPTION_CODE = True
    assert reported() == ["W001"]


def test_atomic_requests_needs_the_middleware(settings, monkeypatch):
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", True)
    assert reported() == []
    settings.MIDDLEWARE = []
    assert reported() == ["E004"]


def test_importing_loads_neither_the_orm_nor_drf():
    heavy = "{'django.db.models', 'rest_framework', 'flows'}"
    assert python(f"import errorcodes, sys; print(sorted({heavy} & set(sys.modules)))") == "[]"


@pytest.mark.parametrize("rest_framework", [{}, {"DEFAULT_SCHEMA_CLASS": "errorcodes.rest.AutoSchema"}])
def test_a_site_with_nothing_but_this_app_has_a_schema(rest_framework):
    source = f"""
import sys, django
from django.conf import settings
apps = ["django.contrib.auth", "django.contrib.contenttypes", "errorcodes"]
settings.configure(INSTALLED_APPS=apps, ROOT_URLCONF="errorcodes.urls", REST_FRAMEWORK={rest_framework})
django.setup()
from django.core.management import call_command
from drf_spectacular.generators import SchemaGenerator
call_command("check", stdout=sys.stderr)
from django.urls import path
from drf_spectacular.utils import extend_schema
from errorcodes.urls import urlpatterns
from errorcodes.views import GlossaryView
class Own(GlossaryView):
    @extend_schema(responses=dict)
    def get(self, request): ...
paths = SchemaGenerator(patterns=[*urlpatterns, path("own/view/", Own.as_view())]).get_schema(public=True)["paths"]
print(["500" in each["get"]["responses"] for each in paths.values()], "flows" in sys.modules)
"""
    assert python(source) == "[True, True, True] False"
