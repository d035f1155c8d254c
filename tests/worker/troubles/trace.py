"""The outside world, which no rollback undoes: files in the folder that the setting TRACE names."""

import json
import os
import time
from pathlib import Path
from types import SimpleNamespace

from django.conf import settings


def note(topic, **facts):
    # CLOCK_REALTIME is the true time even in a process whose clock has been put ahead.
    facts |= {"pid": os.getpid(), "cluster": os.getpgrp(), "at": time.clock_gettime(time.CLOCK_REALTIME)}
    with open(Path(settings.TRACE, f"{topic}.jsonl"), "a") as file:
        file.write(json.dumps(facts) + "\n")


def read(topic, **matching):
    path = Path(settings.TRACE, f"{topic}.jsonl")
    whole_lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [SimpleNamespace(**facts) for facts in map(json.loads, whole_lines) if matching.items() <= facts.items()]


def flag(name):
    """A file whose existence tells another process something."""
    return Path(settings.TRACE, f"{name}.flag")
