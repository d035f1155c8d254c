import pytest
from django.core.management import call_command
from django.core.management.base import SystemCheckError
from django_tenants.utils import tenant_context

from flows.testing import advance, assert_path
from tests.neighbours.tenants.models import Client
from tests.shop.models import Invoice
from tests.support import publish


@pytest.mark.parametrize("app", ["flows", "flows.apps.FlowsConfig", "django_q", "tests.shop"])
def test_tables_for_each_tenant_fail_the_check(settings, app):
    settings.TENANT_APPS = [app]
    with pytest.raises(SystemCheckError, match=f"E015.*TENANT_APPS .* tables for {app.partition('.apps')[0]}\\."):
        call_command("check")


def test_so_do_tables_for_one_type_of_tenant(settings):
    settings.HAS_MULTI_TYPE_TENANTS = True
    settings.TENANT_TYPES = {"public": {"APPS": settings.SHARED_APPS}, "shops": {"APPS": ["tests.shop"]}}
    with pytest.raises(SystemCheckError, match=r'E015.*TENANT_TYPES\["shops"\]') as raised:
        call_command("check")
    assert str(raised.value).count("E015") == 1


def test_shared_apps_pass_and_work_from_a_tenants_schema(db):
    call_command("check", "--database", "default")
    publish("work: delegate: noop", head="trigger: {onCreate: Invoice}")
    with tenant_context(Client.objects.create(schema_name="acme")):
        invoice = Invoice.objects.create()
    advance()
    assert_path(invoice, "work")
