"""What we rely on in Django's connections, transactions and migrations that it does not document."""

from contextlib import suppress
from datetime import UTC, datetime

import pytest
from django.db import IntegrityError, connection, models, transaction
from django.db.migrations.executor import MigrationExecutor
from django.db.migrations.operations import AddConstraint, CreateModel, RemoveConstraint
from django.db.migrations.state import ProjectState

from errorcodes.chains import passed_through
from tests.shop.models import Invoice, LedgerEntry

pytestmark = pytest.mark.django_db
commits = pytest.mark.django_db(transaction=True)
on_postgresql = pytest.mark.skipif(connection.vendor != "postgresql", reason="We use it only on PostgreSQL.")


def test_cached_col_and_the_converters_turn_a_raw_value_into_the_fields():
    """flows/db/bulk.py"""
    sent = datetime(2020, 1, 2, 3, 4, tzinfo=UTC)
    Invoice.objects.create(sent_at=sent)
    field = Invoice._meta.get_field("sent_at")
    column = field.cached_col
    with connection.cursor() as cursor:
        cursor.execute("SELECT sent_at FROM shop_invoice")
        (value,) = cursor.fetchone()
    for convert in (*connection.ops.get_db_converters(column), *column.get_db_converters(connection)):
        value = convert(value, column, connection)
    assert (column.target, value) == (field, sent)


def test_a_cursor_gives_a_json_column_as_text():
    """flows/db/bulk.py"""
    Invoice.objects.create(extra={"a": 1})
    with connection.cursor() as cursor:
        cursor.execute("SELECT extra FROM shop_invoice")
        assert cursor.fetchone() == ('{"a": 1}',)


@on_postgresql
def test_compose_sql_quotes_its_parameters():
    """flows/db/bulk.py"""
    assert connection.ops.compose_sql("%s", ["it's"]) == "'it''s'"


def test_features_tell_our_two_databases_apart():
    """flows/db/claim_queries.py, flows/admin/record_flows.py, flows/checks/databases.py"""
    features, is_postgresql = connection.features, connection.vendor == "postgresql"
    assert features.has_select_for_update == features.has_native_uuid_field == is_postgresql
    assert features.can_return_columns_from_insert


def test_run_on_commit_is_empty_until_a_callback_waits():
    """flows/engine/attempts/attempt.py"""
    assert not connection.run_on_commit
    transaction.on_commit(print)
    assert connection.run_on_commit.pop()[1:] == (print, False)


@commits
@pytest.mark.parametrize(
    ("rolls_back", "expected"),
    [
        (False, ["savepoint", "savepoint_commit", "commit"]),
        (True, ["savepoint", "savepoint_rollback", "savepoint_commit", "rollback"]),
    ],
)
def test_atomic_ends_its_blocks_through_these_methods_of_the_connection(monkeypatch, rolls_back, expected):
    """flows/db/uncommitted.py"""
    database, seen = transaction.get_connection(), []
    for name in ("commit", "rollback", "savepoint", "savepoint_commit", "savepoint_rollback"):
        method = getattr(database, name)
        monkeypatch.setitem(vars(database), name, lambda *sid, n=name, m=method: [seen.append(n), m(*sid)][1])
    with transaction.atomic():
        with transaction.atomic():
            transaction.set_rollback(rolls_back)
        transaction.set_rollback(rolls_back)
    assert seen == expected


@commits
def test_autocommit_is_an_attribute_that_a_transaction_turns_off():
    """flows/db/uncommitted.py"""
    with transaction.atomic():
        assert connection.autocommit is False
    assert connection.autocommit is True


def test_needs_rollback_is_set_by_an_error_that_no_savepoint_contains():
    """flows/engine/interpreter.py, flows/api/views.py"""
    with transaction.atomic():
        assert not connection.needs_rollback
        with suppress(ValueError), transaction.atomic(savepoint=False):
            raise ValueError
        assert connection.needs_rollback


@commits
def test_in_atomic_block():
    """flows/testing.py, flows/api/views.py, errorcodes/retrying.py"""
    assert not connection.in_atomic_block
    with transaction.atomic():
        assert connection.in_atomic_block


def test_atomic_blocks_marks_a_test_cases_own_with_from_testcase():
    """errorcodes/retrying.py"""
    assert connection.atomic_blocks[-1]._from_testcase
    with transaction.atomic():
        assert not connection.atomic_blocks[-1]._from_testcase


@commits
def test_commit_callbacks_are_called_from_run_and_clear_commit_hooks():
    """errorcodes/rest/handler.py"""
    with pytest.raises(ZeroDivisionError) as raised, transaction.atomic():
        transaction.on_commit(lambda: 1 / 0)
    assert passed_through(raised.value, "django.db.backends", "run_and_clear_commit_hooks")


def test_a_broken_foreign_key_is_raised_from_check_constraints():
    """errorcodes/databases.py"""
    with pytest.raises(IntegrityError) as raised, transaction.atomic():
        LedgerEntry.objects.create(customer_id=404)
        connection.check_constraints()
    assert passed_through(raised.value, "django.db.backends", "check_constraints")


def test_migration_plan_lists_what_an_app_has_yet_to_apply():
    """flows/apps.py"""
    executor = MigrationExecutor(connection)
    latest = executor.loader.graph.leaf_nodes("flows")
    assert not executor.migration_plan(latest)
    del executor.loader.applied_migrations[latest[0]]
    assert executor.migration_plan(latest)


class Marker(models.BaseConstraint):
    """Like `Routine`, it is a statement of its own and no part of its table."""

    def create_sql(self, model, schema_editor):
        return "SELECT 'created'"

    def constraint_sql(self, model, schema_editor):
        schema_editor.deferred_sql.append("SELECT 'deferred'")

    def remove_sql(self, model, schema_editor):
        return "SELECT 'removed'"


def sql_of(*operations):
    state = ProjectState()
    with connection.schema_editor(collect_sql=True) as editor:
        for operation in operations:
            before = state.clone()
            operation.state_forwards("app", state)
            operation.database_forwards("app", editor, before, state)
    return editor.collected_sql


@commits
def test_a_constraint_may_put_its_statement_in_deferred_sql_when_its_table_is_made():
    """flows/db/routines.py"""
    table, deferred = sql_of(CreateModel("Thing", [], {"constraints": [Marker(name="marker")]}))
    assert table.startswith("CREATE TABLE") and "None" not in table
    assert deferred == "SELECT 'deferred';"


@commits
@on_postgresql
def test_migrations_run_a_constraints_create_sql_and_remove_sql():
    """flows/db/routines.py"""
    steps = CreateModel("Thing", []), AddConstraint("Thing", Marker(name="marker")), RemoveConstraint("Thing", "marker")
    assert sql_of(*steps)[1:] == ["SELECT 'created';", "SELECT 'removed';"]
