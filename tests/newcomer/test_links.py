import re
from urllib.parse import unquote, urlsplit

import pytest

from tests.newcomer.pages import FENCED, ROOT

MANUAL = sorted((ROOT / "docs").glob("*.md"))


def prose(page):
    return FENCED.sub("", page.read_text("utf-8"))


def links(page):
    """Each relative link's file and anchor."""
    addresses = map(urlsplit, re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose(page))))
    return [
        ((page.parent / unquote(address.path)).resolve() if address.path else page, address.fragment)
        for address in addresses
        if not address.scheme
    ]


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*sorted(ROOT.glob("*.md")), *MANUAL], ids=lambda page: page.name)
def test_every_relative_link_and_anchor_resolves(page):
    broken = [
        f"{target}#{anchor}"
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


def test_the_readme_links_every_page_of_the_manual():
    assert set(MANUAL) - {target for target, _anchor in links(ROOT / "README.md")} == set()
