import pytest

from tests.newcomer.pages import ROOT
from tests.upgrade.releases import RELEASES, export


@pytest.mark.parametrize("version", RELEASES)
def test_released_migrations_are_never_edited(version, tmp_path):
    release = export(RELEASES[version], tmp_path / "release", "flows/migrations")
    migrations = [path.relative_to(release) for path in release.glob("flows/migrations/0*.py")]
    assert migrations
    for path in migrations:
        assert (ROOT / path).read_bytes() == (release / path).read_bytes(), f"Add a migration, and restore {path}."
