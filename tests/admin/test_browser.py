import asyncio

import pytest
from django.contrib.auth.models import User

import flows
from flows.models import HistoryEntry, Incident, ProcessDefinition
from flows.testing import advance
from tests.admin import scenes
from tests.admin.browser import backstage, browsing, needs_chromium
from tests.admin.pages import every_page
from tests.shop.models import Invoice

pytestmark = [needs_chromium, pytest.mark.django_db(transaction=True)]


@pytest.fixture
def operator():
    return User.objects.create_superuser("operator", password="secret").username


def sees(page, words):
    page.get_by_text(words).first.wait_for()


def test_three_in_the_morning(shop, operator, live_server):
    shop.down = {"vat"}
    scenes.invoices(2)
    stuck = scenes.mail_outage(shop, 55)
    shop.down = set()
    with browsing(live_server, operator) as page:
        page.get_by_role("link", name="Flows", exact=True).click()
        page.get_by_role("listitem").filter(has_text="Connection refused").get_by_text("Retry now").click()
        sees(page, "Retry 55 steps?")
        page.get_by_label("Reason").fill("The mail server is back.")
        page.get_by_role("button", name="Retry now").click()
        sees(page, "Queued 55 retries.")
        backstage(advance)

        page.get_by_role("link", name="Stalled records", exact=True).click()
        skip = page.get_by_role("button", name="Skip the step")
        page.wait_for_load_state()
        assert skip.is_disabled()
        page.get_by_label("Select Invoice INV-2041").press("Space")
        skip.press("Enter")
        sees(page, "Skip 1 step?")
        page.get_by_role("button", name="Skip the step").press("Enter")
        sees(page, "Skipped 1 step")
    assert sorted(shop.mailed) == [invoice.pk for invoice in stuck]
    assert HistoryEntry.objects.filter(actor=operator, message="The mail server is back.").count() == 55
    assert Incident.objects.open().count() == 1
    with pytest.raises(RuntimeError, match="no running event loop"):
        asyncio.get_running_loop()


def test_a_definition_is_edited(shop, operator, live_server):
    with browsing(live_server, operator) as page:
        page.get_by_role("link", name="Definitions", exact=True).click()
        page.get_by_role("link", name="InvoiceDelivery").click()
        page.get_by_role("link", name="Edit").click()
        editor = page.get_by_role("textbox", name="Definition")
        wrong = editor.input_value().replace("PT5M", "10m")
        editor.fill(wrong)
        page.get_by_role("button", name="Publish").click()
        sees(page, "1 problem. Nothing was published.")
        assert editor.input_value() == wrong
        assert page.locator(".has-problem").inner_text() == "21"
        page.get_by_role("link", name="Line 21").click()
        assert editor.evaluate("text => text.selectionStart") == wrong.index("every: 10m")
        editor.fill(wrong.replace("10m", "PT10M"))
        page.get_by_role("button", name="Publish").click()
        sees(page, "Published InvoiceDelivery v2.")
        page.get_by_role("link", name="Changes").click()
        assert "every: PT10M" in page.locator("ins").inner_text()
    assert ProcessDefinition.objects.filter(name="InvoiceDelivery").count() == 2


def test_an_approval_on_a_phone(shop, live_server):
    scenes.invoices(1, "InvoiceApproval", total=0)
    scenes.finish_tasks("Finance", 1)
    scenes.finish_tasks("Legal", 1)
    User.objects.create_user("manager", password="secret", is_staff=True).groups.add(shop.groups["Managers"])
    with browsing(live_server, "manager", viewport={"width": 390, "height": 800}) as page:
        page.get_by_role("link", name="Tasks", exact=True).click()
        page.get_by_role("link", name="Decide").click()
        page.get_by_role("button", name="Approve").click()
        sees(page, "An invoice needs a total before it is approved.")
        page.get_by_label("Total").fill("480")
        page.get_by_label("Total").press("Enter")
        page.get_by_label("Note").fill("Enter decided nothing.")
        page.get_by_role("button", name="Approve").click()
        sees(page, "No task is waiting.")
    assert Invoice.objects.values_list("status", "total", "note").get() == ("approved", 480, "Enter decided nothing.")


def test_every_page_fits_a_phone(shop, operator, live_server):
    scenes.bad_night(shop)
    flows.publish(scenes.DELIVERY.replace("mailCustomer", "sendInvoice"))
    pages = every_page()
    with browsing(live_server, operator, viewport={"width": 360, "height": 800}) as page:
        for name, address in pages.items():
            page.goto(address)
            assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), name
        page.goto(pages["editor"])
        assert page.locator("textarea").evaluate("text => text.scrollHeight <= text.clientHeight")
