"""Who is let in, operation by operation, from the table in the manual."""

import re
from pathlib import Path

import pytest
from django.contrib.auth.models import Permission
from drf_spectacular.generators import SchemaGenerator
from rest_framework.permissions import BasePermission

from tests.api.calls import ROOT, Client, checked, client_for, person

MANUAL = Path(__file__).parents[2] / "docs" / "rest.md"
ACTIONS = {
    "retry": "retry_incident",
    "skip": "skip_incident",
    "route": "route_incident",
    "cancel": "cancel_processinstance",
    "rerun": "rerun_processinstance",
}


def documented():
    """The permissions that admit to each method and address."""
    rows = re.findall(r"^\| `(GET|POST) (\S+)` \|.*\|(.*)\|$", MANUAL.read_text(), re.MULTILINE)
    table = {}
    for method, address, needs in rows:
        if "{action}" in address:
            table |= {(method, address.replace("{action}", name)): {needed} for name, needed in ACTIONS.items()}
        else:
            table[method, address] = set(re.findall(r"`(\w+)`", needs))
    return table


def call(client, method, address):
    return client.generic(method, ROOT + re.sub(r"\{\w+\}", "1", address))


def test_the_manual_lists_every_operation():
    paths = SchemaGenerator().get_schema(public=True)["paths"]
    ours = {(method.upper(), path[len(ROOT) :]) for path in paths if path.startswith(ROOT) for method in paths[path]}
    assert set(documented()) == ours


def test_nothing_is_open_to_the_public(db):
    for method, address in documented():
        assert checked(call(Client(), method, address), 401)["type"] == "NotAuthenticated"


def test_each_operation_needs_its_own_permission(db):
    user = person("user")
    client, every = client_for(user), Permission.objects.filter(content_type__app_label="flows")
    for (method, address), needs in documented().items():
        for held in [every.filter(codename=name) for name in needs] or [[]]:
            user.user_permissions.set(held)
            assert call(client, method, address).status_code in (200, 400, 404), (method, address)
        if needs:
            user.user_permissions.set(every.exclude(codename__in=needs))
            assert checked(call(client, method, address), 403)["code"] is None


def test_head_is_as_closed_as_get(db):
    assert client_for(person("user")).head(ROOT + "instances/").status_code == 403


def test_a_site_wide_cache_keeps_no_answer(db, settings):
    cache = "django.middleware.cache.{}CacheMiddleware".format
    settings.MIDDLEWARE = [cache("Update"), *settings.MIDDLEWARE, cache("FetchFrom")]
    operator = Client()
    operator.force_authenticate(person("operator", is_superuser=True))
    operator.read("instances/")
    Client().read("instances/", 401)


def test_a_session_needs_its_csrf_token(db):
    client = Client(enforce_csrf_checks=True)
    client.force_login(person("operator", is_superuser=True))
    assert "CSRF" in client.send("incidents/retry/?all=true", status=403)["message"]


class OnlyFlow(BasePermission):
    def has_object_permission(self, request, view, row):
        return row.process == "Flow"


@pytest.mark.parametrize("address", ["instances/{}/", "instances/{}/history/"])
def test_the_permission_class_can_be_swapped(stall, settings, address):
    settings.FLOWS = {"PERMISSION_CLASS": f"{__name__}.OnlyFlow"}
    (allowed,), (denied,) = stall(), stall(name="Other")
    Client().read(address.format(allowed.pk))
    Client().read(address.format(denied.pk), 401)
    Client().send(f"instances/{denied.pk}/cancel/", status=401)
    assert Client().ids("tasks/") == set()


def test_a_wrong_password_is_a_401(db):
    response = Client().get(ROOT + "instances/", HTTP_AUTHORIZATION="Basic eDp5")
    assert response.status_code == 401 and response["WWW-Authenticate"].startswith("Basic")
