"""MODEL_EXAMPLES=5000 plays longer, and with a new seed each time."""

import os

import pytest
from django.db import transaction
from hypothesis import HealthCheck, Phase, given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from tests.model import reference
from tests.model.game import Game

EXAMPLES = int(os.environ.get("MODEL_EXAMPLES", 0))


@pytest.fixture
def model_settings(db, settings):
    settings.FLOWS = {"DEFAULT_RETRY": {"count": reference.DEFAULT_RETRIES, "every": f"PT{reference.DEFAULT_HOURS}H"}}
    settings.FLOWS["MESSAGE_KEEP"] = f"PT{reference.MESSAGE_KEEP}M"


@pytest.mark.usefixtures("model_settings")
@hypothesis_settings(
    max_examples=EXAMPLES or 30,
    derandomize=not EXAMPLES,
    database=None,
    deadline=None,
    # A seed has no simpler form. The failure's notes hold the definition and every move.
    phases=[Phase.generate],
    report_multiple_bugs=False,
    suppress_health_check=list(HealthCheck),
)
@given(random=st.randoms(use_true_random=True))
def test_the_engine_does_what_the_model_does(random):
    with transaction.atomic():
        Game(random).play(moves=20)
        transaction.set_rollback(True)
