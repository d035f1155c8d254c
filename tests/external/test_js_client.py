"""The unmodified camunda-external-task-client-js, against a live server."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from filelock import FileLock

import flows
from errorcodes import Code, OptimisticLockingError
from flows.models import Incident
from tests.external.wire import PASSWORD, ROUTES, USERNAME, offer
from tests.shop.models import Invoice, LedgerEntry
from tests.support import fresh

PACKAGE = "camunda-external-task-client-js@3.1.0"
PAID = "paid: setField: status, value: paid"

pytestmark = pytest.mark.skipif(not (shutil.which("node") and shutil.which("npm")), reason="needs Node.js and npm")


@pytest.fixture(scope="module")
def script(pytestconfig):
    """The worker, beside a copy of the client that is kept in pytest's cache."""
    folder = pytestconfig.cache.mkdir(PACKAGE)
    with FileLock(folder / "installing"):
        if not (folder / "installed").exists():
            command = ["npm", "install", "--prefix", folder, "--no-package-lock", "--no-audit", "--ignore-scripts"]
            npm = subprocess.run([*command, PACKAGE], capture_output=True, text=True, timeout=300)
            if npm.returncode:
                give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
                give_up(f"npm could not install {PACKAGE}: {npm.stderr}")
            (folder / "installed").touch()
    copy = shutil.copy(Path(__file__).with_name("worker.mjs"), folder / f"worker-{os.getpid()}.mjs")
    yield copy
    copy.unlink()


@pytest.fixture
def work(script, engine_url):
    def run(handler):
        command = ["node", script, engine_url, USERNAME, PASSWORD, handler]
        node = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert node.returncode == 0, node.stderr
        return json.loads(node.stdout)

    return run


def test_success(work):
    instance = offer("uses: [given], produces: [made, other]", PAID, vars={"given": {"items": ["a", "b"]}})
    assert work("success") == []
    assert (fresh(instance).vars["made"], fresh(instance).vars["other"]) == ({"count": 2}, 2**40)
    assert instance.record.status == "paid"


def test_failure_goes_to_on_error(work):
    instance = offer("onError: record", *ROUTES)
    assert work("failure") == []
    assert (instance.record.status, instance.record.failure_message) == ("failed", "card declined")


def test_a_business_error(work):
    instance = offer("catch: {declined: record}", *ROUTES)
    assert work("businessError") == []
    assert instance.record.failure_message == "declined: No funds."


def test_a_lost_lock(work):
    instance = offer("produces: [made]")
    assert work("lostLock") == [{"status": 404, "type": "RestException", "code": Code.CLAIM_LOST}]
    assert fresh(instance).vars == {"made": "in time"}


def test_a_worker_tries_again_on_code_1(work):
    conflicts = [OptimisticLockingError("The ledger was changed by someone else.") for _ in range(2)]

    @flows.gate(Invoice, status="paid")
    def contended(invoice):
        if conflicts:
            raise conflicts.pop()

    instance = offer("", PAID)
    assert work("retryOnConflict") == [{"status": 500, "type": "OptimisticLockingException", "code": 1}] * 2
    assert instance.record.status == "paid"
    assert instance.history.filter(step="charge").count() == 1


def test_a_worker_does_not_try_again_on_code_10001(work):
    @flows.gate(Invoice, status="paid")
    def breaks_a_foreign_key_at_the_commit(invoice):
        LedgerEntry.objects.create(customer_id=404)

    instance = offer("", PAID)
    assert work("retryOnConflict") == [{"status": 500, "type": "PersistenceError", "code": 10001}]
    assert instance.record.status == "draft"
    assert Incident.objects.open().get().message == "gave up on 10001"
