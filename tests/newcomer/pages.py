"""Reading the README and the manual."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
#: Whose pages are read: the checkout's, or those of a release that `make upgrade` has exported.
PAGES = Path(os.environ.get("RELEASE_FOLDER", ROOT))
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


@dataclass(frozen=True)
class Block:
    language: str
    text: str


def blocks(page, section=None):
    """A page's code blocks in order, or those under one of its headings."""
    text = (PAGES / page).read_text("utf-8")
    if section:
        text = text.split(f"\n## {section}\n")[1].split("\n## ")[0]
    return [Block(*found) for found in FENCED.findall(text)]
