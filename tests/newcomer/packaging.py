"""The two things that a newcomer can give to pip. Both hold the working tree, committed or not."""

import subprocess
import sys
import zipfile

from tests.newcomer.pages import ROOT

PACKAGES = ("flows", "errorcodes")


def wheel(folder):
    subprocess.run([sys.executable, "-m", "pip", "wheel", "-qq", "--no-deps", "--wheel-dir", folder, ROOT], check=True)
    (built,) = folder.glob("*.whl")
    with zipfile.ZipFile(built) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    files = (path for package in PACKAGES for path in (ROOT / package).rglob("*") if path.is_file())
    sources = {path.relative_to(ROOT).as_posix() for path in files if "__pycache__" not in path.parts}
    assert packed == sources, f"The wheel lacks {sorted(sources - packed)}, and also has {sorted(packed - sources)}."
    for part in ("flows/templates/", "flows/static/", "flows/migrations/0001", "flows/py.typed", "errorcodes/py.typed"):
        assert any(name.startswith(part) for name in packed), f"The wheel has no {part}."
    print(f"{built.name}: {len(packed)} files, {built.stat().st_size // 1000} kB", flush=True)
    return str(built)


def git(folder):
    repository = folder / "repository.git"
    subprocess.run(["git", "init", "--quiet", "--bare", repository], check=True)
    author = ["-c", "user.name=newcomer", "-c", "user.email=newcomer@example.com", "-c", "commit.gpgsign=false"]
    for arguments in (["add", "--all"], ["commit", "--quiet", "--message", "Copy the working tree"]):
        subprocess.run(["git", *author, "--git-dir", repository, "--work-tree", ROOT, *arguments], cwd=ROOT, check=True)
    return f"git+{repository.as_uri()}"


SOURCES = {"wheel": wheel, "git": git}
