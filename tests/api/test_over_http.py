"""A client that acts on `retryable` alone meets each code over real HTTP, provoked in PostgreSQL itself."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import pytest
from django.db import connection

import errorcodes
import flows
from flows.testing import advance
from tests.api.calls import APPROVAL, ROOT, person
from tests.shop.models import Customer, Invoice
from tests.support import fresh, postgres_only, wait_until

pytestmark = [postgres_only, pytest.mark.django_db(transaction=True)]


class Refused(errorcodes.EngineError):
    http_status = 409


@pytest.fixture
def task(invoice):
    person("clerk", group="Finance")
    flows.publish(APPROVAL.replace("editable: [", "editable: [customer, reference, "))
    instance = flows.start("Approval", invoice)
    advance()
    return instance.tasks.get()


@pytest.fixture
def approve(live_server, task):
    """Approves the task in a thread, as a client with retry logic would. Gives each answer's status and code."""

    def call(values):
        met = []
        with httpx.Client(
            base_url=live_server.url + ROOT, auth=("clerk", "clerk"), trust_env=False, timeout=30
        ) as http:
            for _ in range(3):
                response = http.post(f"tasks/{task.pk}/complete/", json={"action": "approve", "values": values})
                body = response.json()
                if response.is_success:
                    return [*met, "done"]
                met.append((response.status_code, body["code"]))
                assert ("Retry-After" in response.headers) == body["retryable"]
                assert not any(leak in response.text for leak in ("shop_", "flows_", "UPDATE", "Traceback"))
                if not body["retryable"]:
                    break
                time.sleep(int(response.headers["Retry-After"]))
        return met

    with ThreadPoolExecutor() as pool:
        yield lambda **values: pool.submit(call, values)


@pytest.fixture
def rival(approve):
    """Opens another transaction and runs a statement in it. It ends before the client is waited for."""

    def begin(statement):
        other = stack.enter_context(connection.Database.connect(**connection.get_connection_params()))
        other.execute(statement)
        return other

    with ExitStack() as stack:
        yield begin


def wait_for_blocked(count):
    def blocked():
        with connection.cursor() as cursor:
            cursor.execute(
                "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
            )
            return cursor.fetchone()[0] == count

    wait_until(blocked)


def test_a_serialization_failure_is_retried(approve, rival, invoice, monkeypatch):
    monkeypatch.setitem(
        connection.settings_dict["OPTIONS"], "isolation_level", connection.Database.IsolationLevel.REPEATABLE_READ
    )
    editor = rival("UPDATE shop_invoice SET note = 'theirs'")
    answers = approve()
    wait_for_blocked(1)
    editor.commit()
    assert answers.result() == [(409, 1), "done"]
    assert (fresh(invoice).status, fresh(invoice).note) == ("approved", "theirs")


def test_a_deadlock_is_retried(approve, rival, invoice):
    # The request is made to close the cycle, and only it looks for one, so it is always the victim.
    gatekeeper = rival("SELECT FROM shop_invoice FOR UPDATE")
    opponent = rival("SET deadlock_timeout = '1h'; SELECT FROM flows_processinstance FOR UPDATE")
    answers = approve()
    wait_for_blocked(1)
    with ThreadPoolExecutor() as pool:
        locked = pool.submit(opponent.execute, "SELECT FROM shop_invoice FOR UPDATE")
        wait_for_blocked(2)
        gatekeeper.rollback()
        locked.result()
    opponent.rollback()
    assert answers.result() == [(409, 10000), "done"]
    assert fresh(invoice).status == "approved"


def test_a_foreign_key_that_fails_at_the_commit_is_not_retried(approve, rival, task):
    customer = Customer.objects.create(name="Leaving")
    deleter = rival(f"DELETE FROM shop_customer WHERE id = {customer.pk}")
    answers = approve(customer=customer.pk)
    wait_for_blocked(1)
    deleter.commit()
    assert answers.result() == [(409, 10001)]
    assert fresh(task).state == "open"


def test_a_column_that_is_too_small_is_not_retried(approve, task):
    """As when the migration that widens it has not been run."""
    resize = "ALTER TABLE shop_invoice ALTER reference TYPE varchar({})".format
    connection.cursor().execute(resize(4))
    try:
        assert approve(reference="too long").result() == [(400, 10002)]
    finally:
        connection.cursor().execute(resize(32))
    assert fresh(task).state == "open"


@pytest.mark.parametrize("retryable", [False, True])
def test_a_custom_code_is_retried_if_the_glossary_says_so(approve, monkeypatch, retryable):
    monkeypatch.setattr("errorcodes.entries._entries", {entry.code: entry for entry in errorcodes.entries.glossary()})
    refusals = [Refused("The ledger is closed.", errorcodes.register(31337, name="LEDGER_CLOSED", retryable=retryable))]

    @flows.gate(Invoice, status="approved")
    def refuse_once(invoice):
        if refusals:
            raise refusals.pop()

    assert approve().result() == [(409, 31337), *(["done"] if retryable else [])]


def test_an_error_that_is_not_the_engines_has_no_code_and_is_not_retried(approve, task):
    task.group.user_set.update(is_active=False)
    assert approve().result() == [(401, None)]
