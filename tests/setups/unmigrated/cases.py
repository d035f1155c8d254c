import pytest

from flows.testing import advance, assert_path
from tests.shop.models import Invoice


@pytest.mark.parametrize("turn", ["before a flush", "after one"])
def test_the_apps_definitions_are_published(transactional_db, turn):
    invoice = Invoice.objects.create()
    advance()
    assert_path(invoice, "greet")
