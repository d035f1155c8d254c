"""Runs the examples in a release's README, tutorial and manual against the checkout."""

import os
import subprocess
import sys
from dataclasses import dataclass

from tests.newcomer.pages import ROOT


@dataclass(frozen=True, kw_only=True)
class UpgradeStep:
    """An edit that the changelog tells the users of a release to make."""

    version: str
    #: The changelog's words for it, from above that version's heading.
    quote: str
    #: A file of the release: a page, or the test that says what the page's examples should do.
    path: str
    old: str
    new: str

    def apply(self, release, changelog):
        since = " ".join(changelog.partition(f"\n## {self.version}\n")[0].split())
        quote = " ".join(self.quote.split())
        assert quote and quote in since, f"The changelog since {self.version} does not say {self.quote!r}."
        text = (release / self.path).read_text("utf-8")
        assert text.count(self.old) == 1, f"{self.path} of {self.version} must have {self.old!r} exactly once."
        (release / self.path).write_text(text.replace(self.old, self.new), "utf-8")


#: The only ways in which a released example may differ.
STEPS: list[UpgradeStep] = []


def check(version, release):
    for step in STEPS:
        if step.version == version:
            step.apply(release, (ROOT / "CHANGELOG.md").read_text("utf-8"))
    environment = os.environ | {"RELEASE_FOLDER": str(release)}
    for module in (["pytest", "--quiet", "tests/upgrade/manual.py"], ["tests.newcomer", "--only", "wheel"]):
        subprocess.run([sys.executable, "-m", *module], cwd=ROOT, env=environment, check=True)
