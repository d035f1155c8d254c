"""The released commits, read from git history."""

import subprocess

from tests.newcomer.pages import ROOT

#: Add each release here. Its stored data, its migrations and its docs' examples are then tested for good.
RELEASES = {"0.1.0": "317b03f"}


def export(commit, folder, *paths):
    """Writes the commit's files, or those under `paths`, to a new folder."""
    archive = subprocess.run(["git", "archive", commit, *paths], cwd=ROOT, capture_output=True)
    assert archive.returncode == 0, f"{commit} is needed from git history: {archive.stderr.decode()}"
    folder.mkdir()
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder
