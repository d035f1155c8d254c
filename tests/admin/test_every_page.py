import pytest

import flows
from tests.admin import scenes
from tests.admin.pages import every_page


@pytest.fixture
def night(shop):
    scenes.bad_night(shop)
    flows.publish(scenes.DELIVERY.replace("mailCustomer", "sendInvoice"))
    return every_page()


def test_every_page_opens(night, admin_client):
    for name, address in night.items():
        assert admin_client.get(address).status_code == 200, name
