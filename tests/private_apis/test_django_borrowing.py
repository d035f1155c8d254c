"""What a worker's borrowing connections and event loops rely on in Django and asgiref."""

import asyncio
import os
import threading
from unittest import mock

import pytest
from asgiref.sync import SyncToAsync, async_to_sync, sync_to_async
from django.db import connection, transaction
from django.db.backends.utils import CursorWrapper

from tests.shop.models import Customer
from tests.support import postgres_only

pytestmark = pytest.mark.django_db(transaction=True)


def spy(name):
    database = transaction.get_connection()
    return mock.patch.object(database, name, wraps=getattr(database, name))


@pytest.mark.parametrize(
    "name", ["_cursor", "_prepare_cursor", "create_cursor", "_commit", "_rollback", "set_autocommit", "make_cursor"]
)
def test_transactions_and_queries_go_through(name):
    with spy(name) as method:
        for rolls_back in (False, True):
            with transaction.atomic():
                Customer.objects.count()
                transaction.set_rollback(rolls_back)
    assert method.called


@pytest.mark.parametrize("name", ["_savepoint", "_savepoint_commit", "_savepoint_rollback"])
def test_nested_atomic_blocks_go_through(name):
    with spy(name) as method, transaction.atomic(), transaction.atomic():
        transaction.set_rollback(True)
    assert method.called


def test_commit_hooks_wait_for_run_commit_hooks_on_set_autocommit_on():
    connection.set_autocommit(False)
    connection.commit()
    assert connection.run_commit_hooks_on_set_autocommit_on
    connection.set_autocommit(True)


def test_an_orm_read_gets_its_compiler_from_ops_and_closes_its_cursor_inside_execute_sql():
    cursors, base = [], connection.ops.compiler("SQLCompiler")

    class Compiler(base):
        def execute_sql(self, *args, **kwargs):
            with mock.patch.object(CursorWrapper, "close", lambda cursor: cursors.append(cursor), create=True):
                return super().execute_sql(*args, **kwargs)

    with mock.patch.object(connection.ops, "compiler", lambda name: Compiler):
        list(Customer.objects.all())
    assert len(cursors) == 1


def test_every_statement_goes_through_execute_with_wrappers():
    with mock.patch.object(CursorWrapper, "_execute_with_wrappers") as execute, connection.cursor() as cursor:
        cursor.execute("SELECT 1")
        cursor.executemany("SELECT %s", [[1]])
    assert execute.call_count == 2


@postgres_only
def test_pools_are_kept_in_connection_pools_and_the_version_in_pg_version():
    database = transaction.get_connection()
    assert isinstance(database._connection_pools, dict)
    assert database.pg_version == vars(database)["pg_version"]


@postgres_only
def test_a_named_cursor_reads_withhold_when_it_is_declared():
    with connection.chunked_cursor() as cursor:
        assert cursor.withhold
        cursor.cursor._withhold = False
        assert not cursor.withhold


def test_async_to_sync_uses_the_main_event_loop_of_its_thread():
    loop, state = asyncio.new_event_loop(), vars(SyncToAsync.threadlocal)
    thread = threading.Thread(target=loop.run_forever)

    async def look():
        return asyncio.get_running_loop(), await sync_to_async(threading.current_thread)()

    thread.start()
    state.update(main_event_loop=loop, main_event_loop_pid=os.getpid())
    try:
        assert async_to_sync(look)() == (loop, threading.current_thread())
    finally:
        state.clear()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
