import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_tests_that_the_page_on_guarantees_names_exist():
    cited = re.findall(r"`([\w/]+\.py)::(\w+)`", (ROOT / "docs/guarantees.md").read_text("utf-8"))
    assert cited
    assert [name for file, name in cited if f"def {name}(" not in (ROOT / "tests" / file).read_text("utf-8")] == []
