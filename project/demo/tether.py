"""`python tether.py COMMAND...` runs a command until standard input closes.

The system closes that pipe however the demo ends, even by SIGKILL, so the workers never outlive it.
"""

import os
import select
import signal
import subprocess
import sys
from contextlib import suppress

GRACE_SECONDS = 15


def run(command: list[str]) -> int:
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        while child.poll() is None and not select.select([sys.stdin], [], [], 0.2)[0]:
            pass
    # Only the main process is told: qcluster can hang when a signal reaches its workers directly.
    child.terminate()
    with suppress(subprocess.TimeoutExpired, KeyboardInterrupt):
        child.wait(GRACE_SECONDS)
    # Whatever is left has ignored that, or has lost its main process.
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, signal.SIGKILL)
    return child.wait()


if __name__ == "__main__":
    sys.exit(run(sys.argv[1:]))
