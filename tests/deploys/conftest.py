import os
import shutil

import pytest
from django.conf import settings

from tests.deploys.releases import FIRST, Release


@pytest.fixture
def database(tmp_path):
    """The settings of an empty database, of the kind that the tests run on."""
    own = {key: value for key, value in settings.DATABASES["default"].items() if key != "TEST"}
    if own["ENGINE"].endswith("sqlite3"):
        yield own | {"NAME": str(tmp_path / "db.sqlite3")}
        return
    import psycopg

    name = f"flows_deploy_{os.getpid()}"
    with psycopg.connect(os.environ["DATABASE_URL"], autocommit=True) as server:
        server.execute(f"CREATE DATABASE {name}")
        yield own | {"NAME": name}
        server.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def old(tmp_path, database):
    yield Release(shutil.copytree(FIRST, tmp_path / "release"), database)
    if (log := tmp_path / "log").exists():
        print(log.read_text()[-10_000:])
