"""`flows publish`, `flows check`, and what `migrate` publishes."""

import os
import re
import subprocess
import sys

import pytest
from django.core.management import CommandError, call_command

import flows
from flows.models import ProcessDefinition
from flows.registry import registry
from tests.commands.writing import definition, migrate, saved
from tests.support import publish

FIRST, EDITED, CHANGED = (definition(f"setField: note, value: {word}") for word in ("first", "edited", "changed"))


def current():
    found = ProcessDefinition.objects.current().get(name="Flow")
    return found.version, re.search(r"value: (\w+)", found.source)[1]


def remove_delegate(name):
    del registry.delegates[name]
    registry.revision += 1


def test_migrate_publishes_an_apps_files_once(db, folder):
    saved(folder / "flow.yaml", FIRST)
    saved(folder / "other.intent", definition(name="Other"))
    saved(folder / "notes.txt", "not a definition")
    migrate()
    migrate()
    assert sorted(map(str, ProcessDefinition.objects.all())) == ["Flow v1", "Other v1"]


def test_an_edit_survives_migrate_until_the_file_changes(db, folder):
    saved(folder / "flow.yaml", FIRST)
    migrate()
    flows.publish(EDITED)
    migrate()
    assert current() == (2, "edited")
    saved(folder / "flow.yaml", CHANGED)
    migrate()
    assert current() == (3, "changed")


def test_a_file_from_outside_the_apps_survives_the_next_migrate(db, folder, tmp_path, run):
    saved(folder / "flow.yaml", FIRST)
    migrate()
    run("publish", saved(tmp_path / "hotfix.yaml", EDITED))
    migrate()
    assert current() == (2, "edited")


def test_publish_says_what_became_of_each_process(db, folder, run):
    saved(folder / "flow.yaml", FIRST)
    assert run("publish") == "Published Flow v1.\n"
    assert run("publish") == "Flow v1 is unchanged.\n"
    flows.publish(EDITED, by="editor")
    assert "Flow v2, published by editor, stands" in run("publish")
    assert run("publish", "--force") == "Published Flow v3.\n"
    assert current() == (3, "first")


def test_publish_takes_all_or_none(db, tmp_path, run):
    good, bad = saved(tmp_path / "a.yaml", FIRST), saved(tmp_path / "b.yaml", definition("delegate: nope", "Other"))
    assert run.refused("publish", good, bad) == "Nothing was published: found 1 problem."
    assert run.output.startswith(f"{bad}:7:")
    assert not ProcessDefinition.objects.exists()


def test_a_file_named_twice_is_read_once(db, folder, run):
    path = saved(folder / "flow.yaml", FIRST)
    assert run("publish", path, folder / ".." / "processes" / "flow.yaml") == "Published Flow v1.\n"


@pytest.mark.parametrize("subcommand", ["publish", "check"])
def test_a_file_that_cannot_be_read_is_named(subcommand, tmp_path, run):
    run.refused(subcommand, tmp_path / "gone.yaml")
    assert run.output.startswith(f"{tmp_path}/gone.yaml:1:1: error:") and "No such file" in run.output


def test_check_gives_every_problem_its_place(tmp_path, run):
    first = saved(tmp_path / "a.yaml", definition("delegate: nope"))
    second = tmp_path / "b.yaml"
    second.write_bytes("processes:\n  - name: café".encode("latin-1"))
    assert run.refused("check", first, second) == "Checked 2 files: 2 problems."
    places = [line.partition(" error: ")[0] for line in run.output.splitlines()]
    assert places == [f"{first}:7:16:", f"{second}:2:14:"]


def test_check_lists_the_calls_that_can_stall(tmp_path, run):
    bare = saved(tmp_path / "a.yaml", definition())
    guarded = saved(tmp_path / "b.yaml", definition("delegate: noop, onError: end", "Other"))
    assert run("check", bare, guarded).splitlines() == [
        f"{bare}:5:1: note: work of Flow has no onError, so it can stall.",
        "Checked 2 processes in 2 files: no problems.",
    ]


def test_a_broken_file_of_an_app_stops_only_what_reads_it(db, folder, tmp_path, run):
    saved(folder / "broken.yaml", "processes: [")
    good = saved(tmp_path / "good.yaml", FIRST)
    for arguments in (["check", good], ["publish", good], ["status"]):
        call_command("flows", *map(str, arguments), skip_checks=False)
    assert current() == (1, "first")
    with pytest.raises(CommandError, match=r"broken\.yaml:1:\d+: \(flows.E013\)"):
        call_command("check")


def test_check_warns_of_code_that_live_instances_still_need(invoice, delegate, folder, run):
    delegate("old")
    publish("work: delegate: old")
    instance = flows.start("Flow", invoice)
    publish("work: delegate: noop")
    remove_delegate("old")
    assert re.search(r"warning: Flow v1 \(1 live instance\): .*old", run("check"))
    assert "1 warning" in run.refused("check", "--strict")
    flows.cancel(instance)
    assert "warning" not in run("check", "--strict")


def test_check_warns_of_code_that_a_current_version_needs(db, delegate, folder, run):
    delegate("old")
    publish("work: delegate: old")
    remove_delegate("old")
    assert re.search(r"warning: Flow v1 \(the current version\): .*old", run("check"))


def test_check_works_on_an_unmigrated_database(tmp_path):
    def manage(*arguments):
        command = [sys.executable, "-m", "django", "flows", *arguments, "--settings", "tests.settings"]
        environment = os.environ | {"DATABASE_URL": f"sqlite:///{tmp_path}/empty.sqlite3"}
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)

    named = manage("check", saved(tmp_path / "flow.yaml", FIRST))
    assert (named.returncode, named.stdout) == (0, "Checked 1 process in 1 file: no problems.\n")
    everything = manage("check")
    assert everything.returncode == 0
    assert "Published versions were not checked" in everything.stdout
    status = manage("status")
    assert status.returncode == 1
    assert "no such table" in status.stderr and "Traceback" not in status.stderr


def test_a_reader_that_leaves_early_gets_no_traceback(tmp_path):
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "django", "flows", "check", saved(tmp_path / "flow.yaml", definition())]
    with open(writing) as stdout:
        ended = subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, text=True, check=False)
    assert (ended.returncode, ended.stderr) == (1, "")
