"""Upgrades the site in `depot/` from a release to the checkout, on both databases, with flows under way."""

import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from tests.servers import Postgres, kill_group

COMMAND_SECONDS = 300


def check(folder, release, wheel):
    venv = folder / "venv"
    python = venv / "bin" / "python"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    pip = [sys.executable, "-m", "pip", "--python", python, "-qq", "--disable-pip-version-check"]
    subprocess.run([*pip, "install", f"{release}[metrics,postgres]", "dj-database-url", "pytest-django"], check=True)

    assert Postgres.programs(), "PostgreSQL's server is not installed."
    with Postgres().running() as postgres:
        sites = {folder / "SQLite": "sqlite:///db.sqlite3", folder / "PostgreSQL": postgres.url}
        for site in sites:
            shutil.copytree(Path(__file__).parent / "depot", site / "depot")
        run_in(sites, python, "django", "migrate", "--run-syncdb", "--verbosity=0")
        run_in(sites, python, "django", "shell", "--no-imports", "-c", "from depot.before import main; main()")

        # pip would keep the release if the checkout still has its version number.
        subprocess.run([*pip, "uninstall", "--yes", "django-durable-flows"], check=True)
        subprocess.run([*pip, "install", f"{wheel}[metrics,postgres]"], check=True)
        run_in(sites, python, "django", "migrate", "--verbosity=0")
        run_in(sites, python, "pytest", "--quiet", "--tb=short", "--maxfail=3", "depot/after.py")


def run_in(sites, python, *module):
    """Runs a module in every site at once, with the checkout out of its reach, and prints the output."""
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    with ExitStack() as stack:
        processes = {}
        for site, database in sites.items():
            processes[site] = subprocess.Popen(
                [python, "-m", *module],
                cwd=site,
                env=inherited | {"DJANGO_SETTINGS_MODULE": "depot.settings", "DATABASE_URL": database},
                stdout=stack.enter_context((site / "output.log").open("w")),
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
            stack.callback(kill_group, processes[site])
        failed = [site.name for site, process in processes.items() if process.wait(COMMAND_SECONDS)]
    for site in sites:
        print(f"{site.name}: {' '.join(module)}\n{(site / 'output.log').read_text('utf-8')}", end="", flush=True)
    assert not failed, f"That failed on {' and '.join(failed)}."
