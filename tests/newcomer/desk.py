"""The newcomer's editor and terminals."""

import os
import re
import secrets
import shlex
import signal
import subprocess
import sys
from pathlib import Path

from tests.servers import free_port, kill_group

SERVERS = ("python manage.py qcluster", "python manage.py runserver")
COMMAND_SECONDS = 600


class Desk:
    """Follows code blocks in an empty folder. Whatever it starts ends with the `with` block."""

    def __init__(self, folder, source):
        self.project = folder / "project"
        self.project.mkdir()
        self.log = folder / "terminals.log"
        self.port = free_port()
        self.user, self.password = "newcomer", secrets.token_urlsafe()
        self._servers = {}
        # All that is not typed as it is printed.
        self._rewordings = {
            "/path/to/django-durable-flows": shlex.quote(source),
            "createsuperuser": f"createsuperuser --noinput --username {self.user} --email ''",
            "runserver": f"runserver 127.0.0.1:{self.port}",
        }

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for process in self._servers.values():
            kill_group(process)

    def follow(self, *blocks):
        """Returns what the last block printed."""
        printed = ""
        for block in blocks:
            printed = self._type(block.text.strip()) if block.language == "sh" else self._save(block.text)
        return printed

    def restart(self):
        """Ctrl-C in each server's terminal, and the same command again."""
        for command, process in self._servers.items():
            assert process.poll() is None, f"`{command}` has stopped by itself."
            os.killpg(process.pid, signal.SIGINT)
            process.wait(60)
            kill_group(process)
            self._type(command)

    def _save(self, text):
        name, at_the_end = re.match(r"# (\S+?)(, at the end)?\n", text).groups()
        print(f"  {'add to' if at_the_end else 'save'} {name}", flush=True)
        path = self.project / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"{path.read_text('utf-8')}\n\n{text}" if at_the_end else text, "utf-8")

    def _type(self, commands):
        print(re.sub(r"(?m)^", "  $ ", commands), flush=True)
        self.log.touch()
        start = self.log.stat().st_size
        if commands in SERVERS:
            self._servers[commands] = self._open_terminal(f"exec {commands}")
            return ""
        process = self._open_terminal(commands)
        try:
            assert process.wait(COMMAND_SECONDS) == 0, f"This failed:\n{commands}"
        finally:
            kill_group(process)
        return self.log.read_bytes()[start:].decode()

    def _open_terminal(self, commands):
        for printed, typed in self._rewordings.items():
            commands = commands.replace(printed, typed)
        # Nothing of the checkout may be within reach. Until there is a virtual environment, python3 is this one.
        hidden = ("DJANGO_SETTINGS_MODULE", "PYTHONPATH", "VIRTUAL_ENV")
        path = [self.project / ".venv" / "bin", Path(sys.executable).parent, os.environ["PATH"]]
        environment = {name: value for name, value in os.environ.items() if name not in hidden} | {
            "PATH": os.pathsep.join(map(str, path)),
            "DJANGO_SUPERUSER_PASSWORD": self.password,
            "PYTHONUNBUFFERED": "1",
        }
        with self.log.open("a") as output:
            return subprocess.Popen(
                ["bash", "-ec", commands],
                cwd=self.project,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                # A job in the background inherits a deaf ear for Ctrl-C.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
