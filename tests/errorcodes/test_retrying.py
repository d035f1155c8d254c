from contextlib import suppress

import pytest
from django.db import transaction

import errorcodes
from errorcodes import EngineError, OptimisticLockingError, PersistenceError, retry_when_safe
from tests.shop.models import LedgerEntry, Payment

pytestmark = pytest.mark.django_db(transaction=True)


def flaky(*errors, **options):
    calls = []

    @retry_when_safe(**options)
    def write():
        calls.append(LedgerEntry.objects.create())
        if len(calls) <= len(errors):
            raise errors[len(calls) - 1]
        return "done"

    return write, calls


def test_retries_safe_codes_and_commits_once():
    code = errorcodes.register(22222, name="PARTNER_BUSY", retryable=True)
    write, calls = flaky(OptimisticLockingError("Stale."), EngineError("Busy.", code))
    assert (write(), len(calls), LedgerEntry.objects.count()) == ("done", 3, 1)


@pytest.mark.django_db
def test_retries_inside_a_test_case_and_with_codes_off(settings):
    settings.DISABLE_EXCEPTION_CODE = True
    write, _ = flaky(OptimisticLockingError("Stale."))
    assert write() == "done"


def test_gives_up_after_its_attempts():
    write, calls = flaky(*[OptimisticLockingError("Stale.")] * 2, attempts=2)
    with pytest.raises(OptimisticLockingError):
        write()
    assert (len(calls), LedgerEntry.objects.count()) == (2, 0)


@pytest.mark.parametrize("error", [EngineError("No.", 22222), EngineError("Reserved.", 1), ValueError("No.")])
def test_does_not_retry_anything_else(error):
    write, calls = flaky(error)
    with pytest.raises(type(error)):
        write()
    assert len(calls) == 1


def test_codes_a_failure_of_its_commit():
    with pytest.raises(PersistenceError) as caught:
        retry_when_safe(lambda: Payment.objects.create(invoice_id=404))()
    assert caught.value.code == 10001


def test_only_the_outermost_transaction_is_retried():
    write, calls = flaky(*[OptimisticLockingError("Stale.")] * 2)
    with suppress(OptimisticLockingError), transaction.atomic():
        write()
    assert len(calls) == 1
    assert (retry_when_safe(write)(), len(calls)) == ("done", 3)


def test_committed_work_is_not_repeated_for_a_commit_hook():
    def hook():
        raise OptimisticLockingError("Stale.")

    @retry_when_safe
    def write():
        LedgerEntry.objects.create()
        transaction.on_commit(hook)

    with pytest.raises(OptimisticLockingError):
        write()
    assert LedgerEntry.objects.count() == 1


def test_refuses_what_it_cannot_do():
    async def later():
        pass

    with pytest.raises(TypeError, match="async"):
        retry_when_safe(later)
    with pytest.raises(TypeError, match="by name"):
        retry_when_safe(3)
    with pytest.raises(ValueError, match="at least 1"):
        retry_when_safe(attempts=0)
