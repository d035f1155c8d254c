"""A definition means the same whichever language is active when it is published or first read."""

import pytest
from django.utils import translation
from django.utils.translation import gettext_lazy

from flows.exceptions import DefinitionError
from flows.models import ProcessInstance
from flows.registry import registry
from flows.testing import advance
from tests.shop.models import Payment
from tests.support import fresh, publish


@pytest.fixture(autouse=True)
def status(monkeypatch):
    """Labels that Django's own catalogues translate."""
    field = Payment._meta.get_field("status")
    monkeypatch.setattr(field, "choices", [("y", gettext_lazy("Yes")), ("n", gettext_lazy("No"))])
    yield field
    restart()


def restart():
    registry.revision += 1


def publish_with(yes, no):
    trigger = f"trigger: {{onCreate: Payment, when: \"status == '{yes}'\"}}"
    publish(f"refuse: setField: status, value: '{no}'", head=trigger)


@pytest.mark.parametrize("active", ["en", "de", "fr"])
@pytest.mark.parametrize(("site", "labels"), [("en", ("Yes", "No")), ("de", ("Yes", "No")), ("de", ("Ja", "Nein"))])
def test_a_label_is_read_as_written_or_in_the_sites_language(invoice, settings, site, labels, active):
    settings.LANGUAGE_CODE = site
    with translation.override(active):
        publish_with(*labels)
        restart()
        Payment.objects.create(invoice=invoice, status="n")
        payment = Payment.objects.create(invoice=invoice, status="y")
        assert translation.get_language() == active
    advance()
    assert (ProcessInstance.objects.get().state, fresh(payment).status) == ("completed", "n")


def test_a_label_in_the_publishers_own_language_is_refused(db):
    with translation.override("de"), pytest.raises(DefinitionError, match="is not a choice"):
        publish_with("Ja", "Nein")


def test_a_passing_failure_to_read_a_definition_is_not_remembered(invoice, status):
    publish_with("Yes", "No")
    restart()
    choices, status.choices = status.choices, lambda: 1 / 0
    Payment.objects.create(invoice=invoice, status="y")
    status.choices = choices
    Payment.objects.create(invoice=invoice, status="y")
    advance()
    assert list(ProcessInstance.objects.order_by("pk").values_list("state", flat=True)) == ["completed", "completed"]
