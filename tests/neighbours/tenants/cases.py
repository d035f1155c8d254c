from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest
from django.core.management import call_command
from django.core.management.base import SystemCheckError
from django.db import connection, transaction
from django_tenants.utils import tenant_context

from flows.db import borrowing
from flows.db.pool import Pool, Use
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


@pytest.mark.parametrize("limits_set_calls", [False, True])
def test_a_workers_connection_follows_the_tenant_and_forgets_it(transactional_db, settings, limits_set_calls):
    settings.TENANT_LIMIT_SET_CALLS = limits_set_calls
    with connection.cursor() as cursor:
        cursor.execute("CREATE SCHEMA IF NOT EXISTS acme")

    def schema():
        with transaction.atomic(), connection.cursor() as cursor:
            cursor.execute("SELECT current_schema()")
            return cursor.fetchone()[0]

    def two_calls():
        borrowing.install(pool, Use.OPEN_ENDED, nullcontext)
        connection.set_schema("acme")
        seen = [schema()]
        # Its next statement is on another connection.
        pool.close_idle(0)
        seen.append(schema())
        borrowing.end_call()
        return [*seen, schema()]

    pool = Pool(8)
    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(two_calls).result() == ["acme", "acme", "public"]
    pool.close_idle(0)
    with connection.cursor() as cursor:
        cursor.execute("DROP SCHEMA acme CASCADE")
