"""Each code block of the README and the tutorial, in order, and what their prose says that the admin then shows."""

from tests.admin.pages import text
from tests.newcomer.browser import link
from tests.newcomer.pages import blocks

INVOICES = "/admin/billing/invoice/"
INBOX = "/admin/flows/usertask/"
CAUSE = "ConnectionError: The mail service is not answering."
REFUSAL = "An invoice needs a total before it is issued."


def readme(desk, browser):
    definition = blocks("README.md")[0]
    *setting_up, migrating, workers, site, invoices = blocks("README.md", "Add it to a project")
    desk.follow(*setting_up, definition)
    migrated = desk.follow(migrating)
    assert "Published InvoiceDelivery" in migrated and "WARNINGS" not in migrated
    desk.follow(workers, site)
    browser.submit(browser.see(INVOICES, "Log in"), {"username": desk.user, "password": desk.password})

    desk.follow(invoices)
    listing = browser.see(INVOICES, "accounts@up.example 120.00 Sent", f"accounts@down.example 80.00 Failed {CAUSE}")
    invoice = browser.see(link(listing, "accounts@down.example"), CAUSE)
    instance = browser.see(link(invoice, "InvoiceDelivery"), CAUSE, "markFailed", "attempt 4")
    assert "attempt 5" not in text(instance) and "<svg" in instance.text
    browser.fetch_assets(instance)


def tutorial(desk, browser):
    gate, empty, mending, delegate, definition, large, tests, testing = blocks("docs/tutorial.md")

    desk.follow(gate)
    desk.restart()
    desk.follow(empty)
    listing = browser.see(INVOICES, "empty@up.example 0.00 Draft - stalled")
    browser.see(link(listing, "empty@up.example"), REFUSAL, "Retry now")
    desk.follow(mending)
    browser.see(INVOICES, "empty@up.example 45.00 Sent")

    desk.follow(delegate, definition)
    desk.restart()
    desk.follow(large)
    task = browser.see(link(browser.see(INBOX, "Review"), "Review"), "large@up.example", "Approve", "Reject")
    assert REFUSAL in text(browser.submit(task, {"total": "0", "flows-action": "approve"}))
    browser.submit(task, {"total": "4500", "flows-action": "approve"})
    browser.see(INVOICES, "large@up.example 4500.00 Sent")

    assert "Ran 2 tests" in desk.follow(tests, testing)
