import pytest

import flows
from tests.setups.site.flows import book


@pytest.fixture(autouse=True)
def _site_delegates(_own_registrations):
    flows.delegate(book)


@pytest.fixture
def log(tmp_path):
    """Where the programs that a test starts write. pytest shows it if the test fails."""
    path = tmp_path / "programs.log"
    path.touch()
    yield path
    print(path.read_text()[-20_000:])
