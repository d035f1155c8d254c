"""Fixtures that any test may use."""

import pytest

import flows
from flows.registry import registry
from tests.servers import MailServer
from tests.shop.models import Customer, Invoice


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Some tests log text that is not Unicode, which xdist cannot send between its processes."""
    report = yield
    report.sections = [(title, text.encode(errors="backslashreplace").decode()) for title, text in report.sections]
    return report


@pytest.fixture(autouse=True)
def _own_registrations():
    """What a test registers ends with the test."""
    delegates, gates = dict(registry.delegates), {label: list(held) for label, held in registry.gates.items()}
    yield
    if (delegates, gates) != (registry.delegates, registry.gates):
        registry.delegates, registry.gates, registry.displaced = delegates, gates, []
        registry.revision += 1


@pytest.fixture
def delegate():
    """Registers a function under a name, and returns the list of the steps that it is called with."""

    def register(name, function=lambda step: None, **options):
        calls = []

        @flows.delegate(name=name, **options)
        def recording(step):
            calls.append(step)
            return function(step)

        return calls

    return register


@pytest.fixture
def invoice(db):
    customer = Customer.objects.create(name="Acme", email="accounts@acme.example")
    return Invoice.objects.create(number="A-1", total=100, customer=customer)


@pytest.fixture
def smtp(settings):
    with MailServer().running() as server:
        for name, value in server.settings.items():
            setattr(settings, name, value)
        yield server
