import pytest

from flows.worker import sweep
from tests.worker.site import Site
from tests.worker.troubles import delegates


@pytest.fixture
def site(transactional_db, settings, tmp_path):
    settings.TRACE = str(tmp_path)
    delegates.register()
    sweep.install()
    with Site() as site:
        yield site
        # Shown if the test has failed.
        print(site.log.read_text()[-8000:] if site.log.exists() else "")
