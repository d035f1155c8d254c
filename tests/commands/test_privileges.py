"""The check of the database role's privileges. The role and its grants end with each test's transaction."""

import os

import pytest
from django.core.management import call_command
from django.core.management.base import SystemCheckError
from django.db import connection

from flows.testing import advance, assert_path
from tests.commands.test_checks import found
from tests.shop.models import Invoice
from tests.support import postgres_only, publish

pytestmark = postgres_only

ROLE = f"flows_runner_{os.getpid()}"


def as_owner(*statements):
    with connection.cursor() as cursor:
        for statement in ("SET LOCAL ROLE NONE", *statements, f"SET LOCAL ROLE {ROLE}"):
            cursor.execute(statement)


@pytest.fixture(autouse=True)
def _role(db):
    as_owner(f"CREATE ROLE {ROLE}", f"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO {ROLE}")


@pytest.mark.parametrize(
    ("revoked", "words"),
    [
        ("EXECUTE ON ALL FUNCTIONS IN SCHEMA public FROM PUBLIC", ["lacks EXECUTE on FUNCTION", "flows_start("]),
        ("USAGE ON SCHEMA public FROM PUBLIC", ["lacks USAGE on SCHEMA public"]),
        (f"INSERT, DELETE ON flows_token, flows_started FROM {ROLE}", ["lacks INSERT, DELETE", '"flows_started"']),
        (f"UPDATE ON shop_invoice FROM {ROLE}", ['lacks UPDATE on TABLE "shop_invoice"']),
        (f"INSERT ON django_q_ormq FROM {ROLE}", ['lacks INSERT on TABLE "django_q_ormq"']),
    ],
    ids=["functions", "schema", "our tables", "the record's table", "the broker's table"],
)
def test_a_missing_privilege_fails_the_check_and_its_hint_mends_it(revoked, words):
    as_owner(f"REVOKE {revoked}")
    (message,) = found(databases=["default"])
    assert all(word in message for word in words), message
    with pytest.raises(SystemCheckError, match=ROLE):
        call_command("check", "--database", "default")
    as_owner(message.partition("run: ")[2])
    assert found(databases=["default"]) == []
    publish("work: delegate: noop", head="trigger: {onCreate: Invoice}")
    invoice = Invoice.objects.create()
    advance()
    assert_path(invoice, "work")


def test_what_is_not_migrated_yet_and_what_flows_never_do_need_no_privilege():
    as_owner("DROP TABLE flows_token", "DROP FUNCTION flows_start", f"REVOKE DELETE ON shop_invoice FROM {ROLE}")
    assert found(databases=["default"]) == []
