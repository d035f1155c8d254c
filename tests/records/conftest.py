from contextlib import ExitStack

import pytest
from django.db.models.signals import post_save

from flows.registry import registry
from tests.shop.models import Invoice
from tests.support import receiving


@pytest.fixture(autouse=True)
def _own_models(monkeypatch):
    """A test may register a model again, with other options."""
    monkeypatch.setattr(registry, "models", dict(registry.models))
    yield
    registry.revision += 1


@pytest.fixture
def connect():
    """Connects a function of the saved object as a receiver, until the test ends."""
    with ExitStack() as stack:
        yield lambda function, sender=Invoice, signal=post_save: stack.enter_context(
            receiving(signal, sender, lambda instance, **kwargs: function(instance))
        )
