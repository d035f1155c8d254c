import argparse
import signal
import sys
import tempfile
from pathlib import Path

from tests.newcomer import packaging
from tests.upgrade import data
from tests.upgrade.releases import RELEASES, export


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.upgrade", description=sys.modules[__package__].__doc__)
    parser.parse_args()
    # So that what it has started is stopped on the way out.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, frame: sys.exit(128 + number))
    for version, commit in RELEASES.items():
        print(f"From {version}:", flush=True)
        with tempfile.TemporaryDirectory(prefix="flows-upgrade-") as name:
            folder = Path(name)
            data.check(folder, export(commit, folder / "release"), packaging.wheel(folder))
    print("Every release upgrades to the checkout.")


if __name__ == "__main__":
    main()
