import argparse
import os
import runpy
import signal
import sys
import tempfile
from pathlib import Path

import django

from tests.newcomer.desk import Desk
from tests.newcomer.packaging import SOURCES
from tests.newcomer.pages import PAGES


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.newcomer", description=sys.modules[__package__].__doc__)
    parser.add_argument("--only", choices=SOURCES, help="install from the wheel alone, or from a git URL alone")
    only = parser.parse_args().only
    # So that what it has started is stopped on the way out.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, frame: sys.exit(128 + number))
    # For the admin tests' ways of reading a page.
    os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
    django.setup()
    for source in [only] if only else SOURCES:
        print(f"From {source}:", flush=True)
        with tempfile.TemporaryDirectory(prefix="flows-newcomer-") as folder:
            follow_the_pages(Path(folder), SOURCES[source](Path(folder)))
    print("The README and the tutorial work as written.")


def follow_the_pages(folder, source):
    from tests.newcomer.browser import Browser

    # A release's pages are followed in that release's order.
    journey = runpy.run_path(PAGES / "tests/newcomer/journey.py")
    with (
        Desk(folder, source) as desk,
        Browser(
            base_url=f"http://127.0.0.1:{desk.port}", follow_redirects=True, trust_env=False, timeout=60
        ) as browser,
    ):
        try:
            journey["readme"](desk, browser)
            journey["tutorial"](desk, browser)
            assert "[Q] ERROR" not in desk.log.read_text("utf-8"), "qcluster logged an error."
        except Exception:
            print(f"The terminals showed:\n{desk.log.read_text('utf-8')}", file=sys.stderr)
            raise


if __name__ == "__main__":
    main()
