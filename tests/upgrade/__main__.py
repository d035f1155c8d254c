import argparse
import signal
import sys
import tempfile
from pathlib import Path

from tests.newcomer import packaging
from tests.upgrade import data, examples
from tests.upgrade.releases import RELEASES, export


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.upgrade", description=sys.modules[__package__].__doc__)
    parser.add_argument("--only", choices=["data", "examples"], help="check the stored data or the examples alone")
    only = parser.parse_args().only
    # So that what it has started is stopped on the way out.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, frame: sys.exit(128 + number))
    for version, commit in RELEASES.items():
        print(f"From {version}:", flush=True)
        with tempfile.TemporaryDirectory(prefix="flows-upgrade-") as name:
            folder = Path(name)
            release = export(commit, folder / "release")
            if only != "examples":
                data.check(folder, release, packaging.wheel(folder))
            if only != "data":
                examples.check(version, release)
    print("Every release upgrades to the checkout.")


if __name__ == "__main__":
    main()
