import pytest
from django.db import connection

from errorcodes import entries
from tests.errorcodes.providers import Scripted


@pytest.fixture
def provider(settings, monkeypatch):
    settings.CUSTOM_EXCEPTION_CODE_PROVIDER = "tests.errorcodes.providers.Scripted"
    monkeypatch.setattr(Scripted, "answer", None)
    monkeypatch.setattr(Scripted, "asked", [])
    return Scripted


@pytest.fixture(autouse=True)
def only_builtin_codes(monkeypatch):
    """Codes that other tests' modules register stay out of these tests, and the reverse."""
    builtin = {code: entry for code, entry in entries._entries.items() if code in entries.BUILTIN_CODES}
    monkeypatch.setattr(entries, "_entries", builtin)


@pytest.fixture
def atomic_requests(transactional_db, monkeypatch):
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", True)
