"""The demo as a newcomer meets it: a real program, with its own database, workers and servers."""

import os
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

ROOT = Path(__file__).parents[2]

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc to find the demo's processes")


class Demo:
    def __init__(self, folder):
        self.folder = folder
        self.output_file = folder.parent / "output"
        self.process = None
        foreign = ("DATABASE_URL", "DJANGO_SETTINGS_MODULE", "FORCE_COLOR")
        self.environment = {name: value for name, value in os.environ.items() if name not in foreign}
        self.environment |= {"DEMO_DIR": str(folder), "COLUMNS": "200"}

    def start(self, *arguments):
        with self.output_file.open("w") as output:
            self.process = subprocess.Popen(
                [sys.executable, ROOT / "manage.py", "demo", *arguments],
                env=self.environment,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def manage(self, *arguments):
        command = [sys.executable, ROOT / "manage.py", *arguments]
        return subprocess.run(command, env=self.environment, capture_output=True, text=True, timeout=120)

    @property
    def output(self):
        return self.output_file.read_text()

    def wait_until(self, condition):
        deadline = time.monotonic() + 120
        while not (result := condition()):
            assert time.monotonic() < deadline, self.output
            time.sleep(0.1)
        return result

    def wait_for_output(self, pattern):
        self.wait_until(lambda: self.process.poll() is not None or re.search(pattern, self.output))
        found = re.search(pattern, self.output)
        assert found, self.output
        return found

    def wait_for_workers(self):
        log = self.folder / "qcluster.log"
        self.wait_until(lambda: self.process.poll() is not None or (log.exists() and "stalled" in log.read_text()))
        assert self.process.poll() is None, self.output

    def processes(self):
        """The demo and all that it started, orphans included: they inherit its folder's name."""
        found = []
        for entry in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if f"DEMO_DIR={self.folder}".encode() in (entry / "environ").read_bytes().split(b"\0"):
                    found.append(int(entry.name))
        return found


@pytest.fixture
def demo(tmp_path):
    demo = Demo(tmp_path / "state")
    yield demo
    if demo.process:
        demo.process.terminate()
        demo.process.wait(60)


def test_it_serves_the_site_until_ctrl_c(demo):
    demo.start()
    admin = demo.wait_for_output(r"Admin +(http://127\.0\.0\.1:\d+)/admin/")[1]
    password = demo.wait_for_output(r"Password +(\w+)")[1]
    assert "All 8 outcomes are as expected." in demo.output
    assert "Mailbox is over quota" in demo.output

    with httpx.Client(base_url=admin, follow_redirects=True, trust_env=False, timeout=60) as browser:
        assert browser.get("/api/schema/").url.path == "/admin/login/"
        login = {"username": "demo", "password": password, "csrfmiddlewaretoken": browser.cookies["demo_csrftoken"]}
        assert browser.post("/admin/login/?next=/admin/", data=login).url.path == "/admin/"
        assert "Mailbox is over quota" in browser.get("/admin/billing/invoice/").text
        assets = re.findall(r'(?:src|href)="([^"]+)"', browser.get("/api/docs/").text)
        assert any("swagger-ui-bundle" in asset for asset in assets)
        for asset in assets:
            assert asset.startswith("/static/")
            assert browser.get(asset).status_code == 200

        [task] = set(re.findall(r"/admin/flows/usertask/\d+/change/", browser.get("/admin/flows/usertask/").text))
        approval = {"flows-action": "approve", "csrfmiddlewaretoken": browser.cookies["demo_csrftoken"]}
        browser.post(task, data=approval).raise_for_status()
    demo.wait_for_output("Order 1: ordered, flow completed")

    second = demo.manage("demo", "--once")
    assert (second.returncode, "already running" in second.stderr) == (1, True)

    os.killpg(demo.process.pid, signal.SIGINT)
    assert demo.process.wait(60) == 0
    assert demo.processes() == []
    assert "Traceback" not in demo.output


def test_it_leaves_nothing_behind_when_killed_and_runs_again(demo):
    demo.start()
    demo.wait_for_workers()
    assert len(demo.processes()) > 3
    demo.process.kill()
    demo.process.wait()
    demo.wait_until(lambda: not demo.processes())

    again = demo.manage("demo", "--once")
    assert again.returncode == 0, again.stdout + again.stderr
    assert any(b"application/pdf" in mail.read_bytes() for mail in (demo.folder / "mail").iterdir())
    assert demo.processes() == []


def test_a_check_that_is_cut_short_fails_and_leaves_nothing_behind(demo):
    demo.start("--once")
    demo.wait_for_workers()
    demo.process.terminate()
    assert demo.process.wait(60) == 1
    assert "Stopped before every outcome was checked." in demo.output
    assert demo.processes() == []
