"""Runs `after` on the site's own database, which pytest-django would otherwise replace or block."""

import subprocess
import sys
from pathlib import Path

import pytest

LOG = Path("qcluster.log")


def pytest_terminal_summary(terminalreporter, exitstatus):
    if exitstatus and LOG.exists():
        terminalreporter.section("qcluster")
        for line in LOG.read_text("utf-8").splitlines():
            if "[Q] INFO" not in line:
                terminalreporter.line(line)


@pytest.fixture(scope="session", autouse=True)
def _database(django_db_blocker):
    with django_db_blocker.unblock():
        yield


@pytest.fixture(scope="session")
def cluster():
    """Started by the first test that asks for it. It is in this process's group, which `data.run_in` ends."""
    with LOG.open("w") as log:
        process = subprocess.Popen([sys.executable, "-m", "django", "qcluster"], stdout=log, stderr=log)
    yield
    process.terminate()
    assert process.wait(60) == 0
