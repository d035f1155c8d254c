"""The programs of a deployment, each on a free loopback port, and stopped when its block ends."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest
from django.conf import settings as own_settings
from django.db import connection

from tests.servers import free_port, qcluster
from tests.support import wait_until

ROOT = Path(__file__).parents[2]


def database(**changes):
    """The test database, as another process is to open it."""
    return {key: value for key, value in connection.settings_dict.items() if key != "TEST"} | changes


def cluster(log, **settings):
    return qcluster(log, **_site(settings))


@contextmanager
def web(log, **settings):
    """The site behind Django's threaded server. Gives a client for it."""
    port = free_port()
    environment = {"DJANGO_SETTINGS_MODULE": "tests.settings", "TEST_SETTINGS": json.dumps(_site(settings))}
    command = [sys.executable, "-m", "django", "runserver", f"127.0.0.1:{port}", "--noreload", "--skip-checks"]
    with (
        _listening(command, port, log, environment),
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as client,
    ):
        yield client


@contextmanager
def redis_server(log, port):
    command = [
        _installed("redis-server"),
        "--bind",
        "127.0.0.1",
        "--port",
        str(port),
        "--save",
        "",
        "--dir",
        log.parent,
    ]
    with _listening(command, port, log):
        yield


@contextmanager
def pgbouncer(log, *, server_connections):
    """In transaction mode, in front of the test database. Gives its port."""
    program, port, own = _installed("pgbouncer"), free_port(), connection.settings_dict
    target = {"host": own["HOST"], "port": own["PORT"], "user": own["USER"], "password": own["PASSWORD"]}
    lines = [
        "[databases]",
        f"{own['NAME']} = " + " ".join(f"{key}='{value}'" for key, value in target.items() if value),
        "[pgbouncer]",
        "listen_addr = 127.0.0.1",
        f"listen_port = {port}",
        "unix_socket_dir =",
        "auth_type = any",
        "pool_mode = transaction",
        f"default_pool_size = {server_connections}",
        # Whatever a client leaves in its session is wiped, so that relying on it fails every time.
        "server_reset_query = DISCARD ALL",
        "server_reset_query_always = 1",
        "server_round_robin = 1",
    ]
    with tempfile.NamedTemporaryFile("w", suffix=".ini") as configuration:
        print(*lines, sep="\n", file=configuration, flush=True)
        # It refuses to run as root.
        user = ["-u", "nobody"] if os.geteuid() == 0 else []
        with _listening([program, *user, configuration.name], port, log):
            yield port


def run_cases(package, within="setups"):
    """Run a package's cases.py under its settings.py, for what Django cannot change once it has started."""
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        "--ds",
        f"tests.{within}.{package}.settings",
    ]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    cases = ROOT / "tests" / within / package / "cases.py"
    result = subprocess.run([*command, cases], cwd=ROOT, env=environment, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stdout + result.stderr


def _site(settings):
    return {
        "INSTALLED_APPS": [*own_settings.INSTALLED_APPS, "tests.setups.site"],
        "ROOT_URLCONF": "tests.setups.site.urls",
        "DATABASES": {"default": database()},
        "LOGGING": {
            "version": 1,
            "disable_existing_loggers": False,
            "handlers": {"console": {"class": "logging.StreamHandler"}},
            "root": {"handlers": ["console"]},
        },
        **settings,
    }


def _installed(name):
    return shutil.which(name) or shutil.which(name, path="/usr/sbin") or pytest.skip(f"needs {name} on the PATH")


@contextmanager
def _listening(command, port, log, environment=None):
    with open(log, "a") as output:
        process = subprocess.Popen(command, env=os.environ | (environment or {}), stdout=output, stderr=output)

    def answers():
        assert process.poll() is None, log.read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        wait_until(answers, timeout=90)
        yield
    finally:
        process.kill()
        process.wait()
