import pytest

from tests.upgrade.examples import UpgradeStep

CHANGELOG = "# Changelog\n\n## Unreleased\n\n- Write `pause`\n  for `hold`.\n\n## 0.1.0\n\nThe first version.\n"


def applied(folder, quote, old="hold"):
    (folder / "README.md").write_text("flows.hold()")
    UpgradeStep(version="0.1.0", quote=quote, path="README.md", old=old, new="pause").apply(folder, CHANGELOG)
    return (folder / "README.md").read_text()


def test_a_step_in_the_changelog_edits_the_example(tmp_path):
    assert applied(tmp_path, "Write `pause` for `hold`.") == "flows.pause()"


@pytest.mark.parametrize("quote", ["Write `stop` for `hold`.", "The first version.", " "])
def test_a_step_must_quote_the_changelog_since_the_release(tmp_path, quote):
    with pytest.raises(AssertionError, match="does not say"):
        applied(tmp_path, quote)


def test_a_step_must_match_the_example(tmp_path):
    with pytest.raises(AssertionError, match="exactly once"):
        applied(tmp_path, "Write `pause`", old="halt")
