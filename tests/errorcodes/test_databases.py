"""Each built-in database code, provoked on a real database."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from threading import Barrier

import pytest
from django import db
from django.contrib.auth.models import Group
from django.db import connection, transaction

from errorcodes import PersistenceError, assign_codes, coded, is_conflict
from tests.shop.models import Account, Customer, Invoice, Order, Payment, Stage

pytestmark = pytest.mark.django_db(transaction=True)


def only(vendor, reason):
    return pytest.mark.skipif(connection.vendor != vendor, reason=reason)


@contextmanager
def fails_with(code):
    with pytest.raises(PersistenceError) as caught, assign_codes():
        yield caught
    error = caught.value
    assert (error.code, is_conflict(error)) == (code, code in (1, 10000))
    assert isinstance(error.__cause__, db.Error)
    assert not any(leak in str(error) for leak in ("shop_", "INSERT", "SELECT", "secret", "987654"))


def in_thread(function):
    def run(*args):
        try:
            return function(*args)
        finally:
            connection.close()

    return run


@pytest.fixture
def sqlite_pair(tmp_path):
    """Makes two connections, with options that the test database does not have, to one new table."""
    opened = []

    def make(name=None, journal="delete"):
        settings = {**connection.settings_dict, "NAME": name or tmp_path / "db", "OPTIONS": {"timeout": 0}}
        opened.extend(type(db.connections["default"])(settings) for _ in range(2))
        first, second = (each.cursor() for each in opened)
        first.execute(f"PRAGMA journal_mode = {journal}")
        first.execute("CREATE TABLE shop_counts (n)")
        return first, second

    yield make
    for each in opened:
        each.connection.close()


@only("postgresql", "SQLite has no isolation levels")
def test_serialization_failure():
    Customer.objects.create()
    with fails_with(1), transaction.atomic(), ThreadPoolExecutor() as pool:
        connection.cursor().execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        Customer.objects.get()
        pool.submit(in_thread(lambda: Customer.objects.update(name="theirs"))).result()
        Customer.objects.update(name="secret")


@only("postgresql", "SQLite has no row locks")
def test_deadlock():
    keys, both_hold_one = [Customer.objects.create().pk for _ in range(2)], Barrier(2, timeout=30)

    @in_thread
    @assign_codes()
    @transaction.atomic
    def lock(first, second):
        Customer.objects.filter(pk=first).update(name="first")
        both_hold_one.wait()
        Customer.objects.filter(pk=second).update(name="second")

    with ThreadPoolExecutor(2) as pool:
        sides = [pool.submit(lock, *keys), pool.submit(lock, *reversed(keys))]
    assert [side.exception().code for side in sides if side.exception()] == [10000]


@only("sqlite", "Only SQLite has a write-ahead snapshot")
def test_outdated_snapshot(sqlite_pair):
    ours, theirs = sqlite_pair(journal="wal")
    ours.execute("BEGIN")
    ours.execute("SELECT count(*) FROM shop_counts").fetchall()
    theirs.execute("INSERT INTO shop_counts VALUES (1)")
    with fails_with(1):
        ours.execute("INSERT INTO shop_counts VALUES (2)")


@only("sqlite", "Only SQLite has one write lock")
@pytest.mark.parametrize("name", [None, "file:errorcodes?mode=memory&cache=shared"])
def test_write_lock_taken(sqlite_pair, name):
    ours, theirs = sqlite_pair(name)
    theirs.execute("BEGIN")
    theirs.execute("INSERT INTO shop_counts VALUES (1)")
    with fails_with(10000):
        ours.execute("INSERT INTO shop_counts VALUES (2)")


def test_foreign_key_at_the_commit():
    with fails_with(10001) as caught, transaction.atomic():
        payment = Payment.objects.create(invoice_id=987654)
    assert payment.pk
    assert "foreign key" in caught.value.message


def test_foreign_key_in_autocommit():
    with fails_with(10001):
        Payment.objects.create(invoice_id=987654)


def test_foreign_key_checked_early():
    with transaction.atomic():
        Payment.objects.create(invoice_id=987654)
        with fails_with(10001):
            connection.check_constraints()
        transaction.set_rollback(True)


def test_protected_row():
    stage = Order.objects.create(name="secret", stage=Stage.objects.create()).stage
    with fails_with(10001):
        stage.delete()


@only("postgresql", "SQLite does not enforce a column's size")
@pytest.mark.parametrize("values", [{"number": "secret" * 9}, {"reminders": 2**40}])
def test_column_too_small(values):
    with fails_with(10002):
        Invoice.objects.create(**values)


@only("sqlite", "Only SQLite has a limit for the whole connection")
def test_past_the_size_limit(sqlite_pair):
    ours, _ = sqlite_pair()
    ours.db.connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, 1000)
    with fails_with(10002):
        ours.execute("INSERT INTO shop_counts VALUES (%s)", ["secret" * 1000])


@pytest.mark.parametrize("key", ["secret too long", "secret foreign key constraint", "secret deadlock"])
def test_data_never_picks_the_code(key):
    Account.objects.create(code=key)
    with fails_with(0) as caught:
        Account.objects.create(code=key)
    assert "unique" in caught.value.message


def test_bad_sql_stays_out_of_the_message():
    with fails_with(0):
        connection.cursor().execute("SELECT secret FROM shop_nothing")


def test_a_swallowed_error_explains_the_next_one():
    Group.objects.create(name="secret")
    with fails_with(0) as caught, transaction.atomic():
        with suppress(db.IntegrityError):
            Group.objects.create(name="secret")
        Group.objects.count()
    assert "unique" in caught.value.message


def test_an_error_straight_from_the_driver_is_wrapped():
    connection.ensure_connection()
    with pytest.raises(PersistenceError) as caught, assign_codes():
        connection.connection.execute("SELECT secret FROM shop_nothing")
    assert "shop_" not in caught.value.message


def from_driver(*args, **attributes):
    driver = Exception(*args)
    vars(driver).update(attributes)
    error = db.DatabaseError(*args)
    error.__cause__ = driver
    return error


@pytest.mark.parametrize(
    "numbers, code",
    [([1020], 1), ([1213], 10000), ([1216, 1217, 1451, 1452], 10001), ([1264, 1406], 10002), ([1062, 1205], 0)],
)
def test_mysql_numbers(numbers, code):
    assert {coded(from_driver(number, "too long", sqlstate="40001")).code for number in numbers} == {code}


@pytest.mark.parametrize("attribute", ["sqlstate", "pgcode"])
@pytest.mark.parametrize("state, code", [("40001", 1), ("40003", 0), (None, 0)])
def test_cockroachdb_states(attribute, state, code):
    assert coded(from_driver("restart transaction", **{attribute: state})).code == code
