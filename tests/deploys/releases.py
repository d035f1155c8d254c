"""The project's first release, and the means to make the next from it and to run either."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent

from tests.servers import kill_group

ROOT = Path(__file__).parents[2]
FIRST = Path(__file__).with_name("first")

_SHELL = """
import io, json, django
django.setup()
import flows
from datetime import timedelta
from django.apps import apps
from django.core.management import CommandError, call_command
from flows.models import *
from flows.testing import advance

globals().update({model.__name__: model for model in apps.get_models()})

def manage(line):
    '''Returns the command's refusal, if there is one.'''
    try:
        call_command(*line.split(), stdout=io.StringIO(), skip_checks=False)
    except CommandError as error:
        return str(error)

def show(value):
    print(json.dumps(value))

def states(process):
    show(list(ProcessInstance.objects.filter(process=process).order_by("pk").values_list("record_key", "state")))
"""


@dataclass
class Release:
    folder: Path
    database: dict

    def next(self):
        folder = self.folder.with_name(f"{self.folder.name}+")
        return Release(
            shutil.copytree(self.folder, folder, ignore=shutil.ignore_patterns("__pycache__")), self.database
        )

    def replace(self, pattern, old, new):
        paths = [path for path in self.folder.glob(pattern) if old in path.read_text()]
        assert paths, f"no {pattern} has {old!r}"
        for path in paths:
            path.write_text(path.read_text().replace(old, new))

    def add(self, name, text):
        with (self.folder / name).open("a") as file:
            file.write(dedent(text))

    def migration(self, name, after, *operations):
        app, name = name.split(".")
        self.add(
            f"{app}/migrations/{name}.py",
            "from django.db.migrations import *\nfrom django.db import migrations, models\n"
            f"class Migration(migrations.Migration):\n    dependencies = {[tuple(each.split('.')) for each in after]}\n"
            f"    operations = [{', '.join(operations)}]\n",
        )

    def run(self, code):
        """Run Python with the models at hand, and return what it gave to `show`."""
        done = subprocess.run(**self._python("-c", _SHELL + dedent(code)), capture_output=True, text=True, timeout=90)
        assert done.returncode == 0, done.stdout + done.stderr
        return [json.loads(line) for line in done.stdout.splitlines()]

    @contextmanager
    def running(self, *arguments):
        with (self.folder.parent / "log").open("a") as log:
            process = subprocess.Popen(**self._python(*arguments), stdout=log, stderr=log, start_new_session=True)
        try:
            yield process
        finally:
            kill_group(process)

    def _python(self, *arguments):
        own = {"DJANGO_SETTINGS_MODULE": "settings", "DATABASE": json.dumps(self.database), "PYTHONPATH": str(ROOT)}
        return {"args": [sys.executable, *arguments], "cwd": self.folder, "env": os.environ | own}


def move_order(release, *, table):
    """Move `Order` to the app `billing` in the code, and return its CreateModel operation."""
    models = (release.folder / "sales/models.py").read_text()
    order = models[models.index("class Order(") : models.index("class Payment(")]
    release.replace("sales/models.py", order, "from billing.models import Order\n")
    release.add("billing/models.py", f"from django.db import models\n{order}    class Meta: db_table = {table!r}\n")
    fields = "('id', models.BigAutoField(primary_key=True)), ('total', models.IntegerField(default=10))"
    return f"CreateModel('Order', [{fields}], options={{'db_table': {table!r}}})"


def state_only(*operations, database=""):
    return f"SeparateDatabaseAndState([{database}], [{', '.join(operations)}])"


POINT_AT_BILLING = "AlterField('payment', 'order', models.ForeignKey('billing.Order', models.CASCADE))"
BOTH = ["sales.0001_initial", "billing.0001_initial"]
