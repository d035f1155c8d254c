import re
from pathlib import Path

import pytest

from flows.language import parse
from flows.registry import Delegate, registry

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("page", ["language.md", "failures.md"])
def test_every_example_is_a_valid_definition(page, monkeypatch):
    for name in ("score_customer", "charge_card", "reserve_stock", "release_stock"):
        monkeypatch.setitem(registry.delegates, name, Delegate(name=name, function=print, atomic=True))
    examples = re.findall(r"```yaml\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)
    assert len(examples) > 1
    for example in examples:
        assert parse(example)
