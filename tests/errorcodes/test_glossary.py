import json
from io import StringIO
from pathlib import Path

import pytest
from django.core.management import CommandError, call_command
from django.urls import include, path
from drf_spectacular.drainage import GENERATOR_STATS
from drf_spectacular.generators import SchemaGenerator
from drf_spectacular.validation import validate_schema

import errorcodes

pytestmark = pytest.mark.urls("tests.errorcodes.urls")

DECLINED = {"code": 22222, "name": "DECLINED", "description": "No money.", "range": "custom", "retryable": False}


@pytest.fixture
def declined():
    errorcodes.register(22222, name="DECLINED", description="No money.")


def printed(*args):
    out = StringIO()
    call_command("errorcodes", *args, stdout=out)
    return out.getvalue()


def test_every_builtin_code_is_described_and_two_are_retryable():
    assert [entry.code for entry in errorcodes.glossary()] == sorted(errorcodes.Code)
    assert [code for code in [*errorcodes.Code, 22222, None] if errorcodes.is_retryable(code)] == [1, 10000]


def test_the_docs_agree_with_the_glossary():
    docs = (Path(__file__).parents[2] / "docs" / "error-codes.md").read_text()
    assert docs.endswith(f"\n\n{printed('--format', 'markdown')}")


@pytest.mark.parametrize("code", [-1, 0, 1, 19999, 40000])
def test_a_reserved_code_cannot_be_registered(code):
    with pytest.raises(ValueError, match="reserved"):
        errorcodes.register(code, name="MINE")


def test_a_code_has_one_meaning(declined):
    assert errorcodes.register(22222, name="DECLINED", description="No money.") == 22222
    with pytest.raises(ValueError, match="already registered differently, as DECLINED"):
        errorcodes.register(22222, name="EXPIRED")


def test_any_free_number_can_be_registered_without_the_builtin_provider(settings):
    settings.DISABLE_BUILTIN_EXCEPTION_CODE_PROVIDER = True
    assert errorcodes.describe(errorcodes.register(888888, name="MINE")).range == "reserved"


def test_the_command(declined):
    assert printed().splitlines()[-1].split() == ["22222", "DECLINED", "custom", "no", "No", "money."]
    assert json.loads(printed("22222", "--format", "json")) == [DECLINED]
    with pytest.raises(CommandError, match="no code 404"):
        printed("404")


def test_the_api(admin_client, declined):
    listed = admin_client.get("/codes/").json()
    assert (len(listed), listed[-1]) == (len(errorcodes.Code) + 1, DECLINED)
    assert admin_client.get("/codes/22222/").json() == DECLINED
    assert admin_client.get("/codes/0/").json()["name"] == "FALLBACK"
    for unknown in ("404", "-1", "deadlock", "1/x", "9" * 5000):
        response = admin_client.get(f"/codes/{unknown}/")
        assert (response.status_code, response.json()["code"]) == (404, None)


@pytest.mark.parametrize("url", ["/codes/", "/codes/1/"])
def test_the_api_is_closed_until_a_setting_opens_it(client, settings, url):
    assert client.get(url).json()["type"] == "NotAuthenticated"
    settings.EXCEPTION_CODE_GLOSSARY_PERMISSION = "rest_framework.permissions.AllowAny"
    assert client.get(url).status_code == 200


def test_every_operation_has_the_error_schema():
    GENERATOR_STATS.reset()
    schema = SchemaGenerator(patterns=[path("codes/", include("errorcodes.urls"))]).get_schema(public=True)
    validate_schema(schema)
    assert not GENERATOR_STATS
    assert len(schema["paths"]) == 2
    for operations in schema["paths"].values():
        for status in ("400", "401", "403", "404", "405", "409", "415", "429", "500"):
            content = operations["get"]["responses"][status]["content"]
            assert content == {"application/json": {"schema": {"$ref": "#/components/schemas/CodedError"}}}
    assert schema["components"]["schemas"]["CodedError"]["properties"]["code"]["nullable"]
