from io import StringIO

import pytest
from django.apps import apps
from django.core.management import CommandError, call_command


class Runner:
    """Runs `manage.py flows`. `output` is what the last run printed, whether or not it failed."""

    output = ""

    def __call__(self, *arguments):
        stdout = StringIO()
        try:
            call_command("flows", *map(str, arguments), stdout=stdout)
        finally:
            self.output = stdout.getvalue()
        return self.output

    def refused(self, *arguments):
        with pytest.raises(CommandError) as refusal:
            self(*arguments)
        assert refusal.value.returncode == 1
        return str(refusal.value)


@pytest.fixture
def run():
    return Runner()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The shop's `processes` folder, empty."""
    monkeypatch.setattr(apps.get_app_config("shop"), "path", str(tmp_path))
    (tmp_path / "processes").mkdir()
    return tmp_path / "processes"
