"""The architecture page agrees with the code."""

import re

from flows.state import TRANSITIONS
from tests.newcomer.pages import ROOT, blocks

PAGE = "docs/architecture.md"


def arrows(text):
    return set(re.findall(r"(\w+) --> (\w+)", text))


def test_the_diagram_shows_exactly_the_legal_transitions():
    (diagram,) = blocks(PAGE, "Tokens")
    box, inside = re.search(r"as (\w+) \{(.*)\}", diagram.text, re.DOTALL).groups()
    boxed = {state for arrow in arrows(inside) for state in arrow}
    shown = {(state, to) for start, to in arrows(diagram.text) for state in (boxed if start == box else [start])}
    assert shown == {(start, to) for start, targets in TRANSITIONS.items() for to in targets}


def test_every_file_that_it_names_exists():
    named = set(re.findall(r"`([\w/]+(?:\.py|/))`", (ROOT / PAGE).read_text("utf-8")))
    assert named
    assert not {name for name in named if not (ROOT / name).exists() and not any((ROOT / "flows").rglob(name))}
