from functools import partial

import pytest

from flows.worker import q2
from tests.worker.site import Site
from tests.worker.troubles import delegates


@pytest.fixture
def site(transactional_db, settings, tmp_path):
    settings.TRACE = str(tmp_path)
    delegates.register()
    q2.install_schedule()
    with Site() as site:
        yield site
        # Shown if the test has failed.
        print(site.log.read_text()[-8000:] if site.log.exists() else "")


@pytest.fixture(params=["qcluster", "flows work"])
def one_worker(request, site):
    """Starts one worker process, under each runner in turn."""
    return site.work if request.param == "flows work" else partial(site.cluster, q={"workers": 1})
