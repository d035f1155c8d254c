"""The newcomer's view of the admin."""

import html
import re
import time

import httpx

from tests.admin.pages import hidden, text

PATIENCE_SECONDS = 60


class Browser(httpx.Client):
    def see(self, address, *phrases):
        """Reloads a page until it shows every phrase."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            try:
                page = self.get(address).raise_for_status()
            except httpx.ConnectError:
                shown = "nothing: the site is not up"
            else:
                shown = text(page)
                if all(phrase in shown for phrase in phrases):
                    print(f"  saw {' | '.join(phrases)}", flush=True)
                    return page
            assert time.monotonic() < deadline, f"{address} should show {phrases}, and shows {shown}"
            time.sleep(0.3)

    def submit(self, page, values):
        return self.post(page.url, data=hidden(page) | values).raise_for_status()

    def fetch_assets(self, page):
        addresses = re.findall(r'(?:src|href)="(/static/flows/[^"]+)"', page.text)
        assert addresses, f"{page.url} has none of the package's static files."
        for address in addresses:
            self.get(address).raise_for_status()


def link(page, label):
    """Where the first link that begins with these words leads."""
    for address, inside in re.findall(r'<a\b[^>]*href="([^"]+)"[^>]*>(.*?)</a>', page.text, re.DOTALL):
        if re.sub(r"<[^>]+>", "", inside).strip().startswith(label):
            return page.url.join(html.unescape(address))
    raise AssertionError(f"{page.url} has no link {label!r}. It shows {text(page)}")
