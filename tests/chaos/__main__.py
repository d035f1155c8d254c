import argparse
import os
import platform
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import django

from tests.servers import Postgres

#: By database, the flows of the short form and of the long one.
SIZES = {"postgres": (400, 10_000), "sqlite": (120, 1000)}


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=sys.modules[__package__].__doc__)
    parser.add_argument("--short", action="store_true", help="fewer flows, and none of the waits at default settings")
    parser.add_argument("--seed", type=int, default=1, help="chooses the faults and their order (default: 1)")
    parser.add_argument("--flows", type=int, help="how many flows to run on each database")
    parser.add_argument("--only", choices=SIZES, help="run on this database alone")
    parser.add_argument("--pgbouncer", action="store_true", help="connect the workers to PostgreSQL through PgBouncer")
    parser.add_argument("--keep", action="store_true", help="keep the workers' log and trace, as a failed run does")
    options = parser.parse_args()
    if options.flows is not None and options.flows < 1:
        parser.error("--flows must be 1 or more")
    if options.only != "sqlite" and not Postgres.programs():
        parser.error("PostgreSQL's initdb was not found. Install the server, or pass --only sqlite.")
    # So that what it has started is stopped on the way out.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, frame: sys.exit(128 + number))
    if options.only:
        return run_on(options.only, options)
    print(f"Seed {options.seed}; {os.cpu_count()} cores, {platform.machine()} {platform.system()};", end=" ")
    print(f"Python {platform.python_version()}, Django {django.__version__}.", flush=True)
    # The short runs spend their time waiting, so they go side by side.
    return run_apart(*SIZES) if options.short else max(map(run_apart, SIZES))


def run_apart(*databases):
    """A process has one set of Django settings, so each database gets a process."""
    with ExitStack() as stack:
        processes = []
        for database in databases:
            line = [sys.executable, "-m", __package__, *sys.argv[1:], "--only", database]
            processes.append(stack.enter_context(subprocess.Popen(line, start_new_session=True)))
            stack.callback(processes[-1].terminate)
        return max(abs(process.wait()) for process in processes)


def run_on(database, options):
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="flows-chaos-"))
        server = stack.enter_context(Postgres().running()) if database == "postgres" else None
        os.environ.pop("TEST_SETTINGS", None)
        os.environ["DATABASE_URL"] = server.url if server else f"sqlite:///{folder}/chaos.sqlite3"
        os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
        django.setup()

        from tests.chaos.run import run

        short, long = SIZES[database]
        flows = options.flows or (short if options.short else long)
        how = {"seed": options.seed, "short": options.short, "keep": options.keep, "pooled": options.pgbouncer}
        return run(Path(folder), server, flows=flows, **how)


if __name__ == "__main__":
    sys.exit(main())
