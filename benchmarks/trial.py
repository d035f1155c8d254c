"""One measurement's set-up, shared with its worker processes, and the business steps that every engine runs."""

from __future__ import annotations

import asyncio
import json
import os
import struct
import time
from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import dj_database_url
import django
from asgiref.sync import sync_to_async
from django.apps import apps
from django.conf import settings
from django.db import connection
from django.db.models.signals import post_save

RETRY_SECONDS = 1
#: How long the partner takes to answer, in the workloads where it takes any time.
CALL_SECONDS = {"remote": 0.2, "remote_defaults": 0.2, "long_calls": 10, "long_async_calls": 10}
_VARIABLE = "BENCHMARK_TRIAL"
_STAMP = struct.Struct("qqd")


@dataclass(frozen=True)
class Trial:
    engine: str
    workload: str
    size: int
    url: str
    folder: str
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def fails_once(self) -> bool:
        return self.workload in ("flaky", "lateness")

    @property
    def has_receiver(self) -> bool:
        """Whether a post_save receiver hears our setters. The peers keep their UPDATE, which is less work."""
        return self.workload == "receiver"

    def environment(self) -> dict[str, str]:
        return os.environ | {_VARIABLE: json.dumps(asdict(self))}


@cache
def current() -> Trial:
    return Trial(**json.loads(os.environ[_VARIABLE]))


def configure(engine_settings: dict[str, Any]) -> None:
    database = dj_database_url.parse(current().url, conn_max_age=None)
    if pool := current().options.get("pool"):
        database.update(CONN_MAX_AGE=0, OPTIONS={"pool": {"min_size": pool, "timeout": 120}})
    installed = ["benchmarks.ledger", *engine_settings.get("INSTALLED_APPS", ())]
    common = {"SECRET_KEY": "benchmark", "TIME_ZONE": "UTC", "DEFAULT_AUTO_FIELD": "django.db.models.BigAutoField"}
    settings.configure(**common, **engine_settings | {"INSTALLED_APPS": installed}, DATABASES={"default": database})
    django.setup()
    if current().has_receiver:
        post_save.connect(_hear, invoices().model)


def _hear(instance: Any, **kwargs: Any) -> None:
    stamp("heard", instance.pk)


def invoices() -> Any:
    return apps.get_model("ledger", "Invoice").objects


def count_where(table_and_condition: str) -> int:
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT count(*) FROM {table_and_condition}")
        return int(cursor.fetchone()[0])


class Stamp(NamedTuple):
    invoice: int
    process: int
    at: float


def stamp(event: str, invoice: int) -> None:
    """Into a file, so that measuring adds no SQL."""
    os.write(_stamp_file(event), _STAMP.pack(invoice, os.getpid(), time.monotonic()))


def stamps(event: str) -> list[Stamp]:
    size = stamp_count(event) * _STAMP.size
    return [Stamp(*values) for values in _STAMP.iter_unpack(Path(current().folder, event).read_bytes()[:size])]


def stamp_count(event: str) -> int:
    return os.fstat(_stamp_file(event)).st_size // _STAMP.size


@cache
def _stamp_file(event: str) -> int:
    return os.open(Path(current().folder, event), os.O_CREAT | os.O_APPEND | os.O_WRONLY)


class PartnerDown(Exception):
    pass


def issue(invoice: int) -> None:
    stamp("issued", invoice)
    _write(invoice, status="issued")


def register(invoice: int) -> None:
    trial = current()
    if trial.fails_once and not (marker := Path(trial.folder, f"failed-{invoice}")).exists():
        marker.touch()
        stamp("failed", invoice)
        raise PartnerDown
    stamp("registered", invoice)
    if seconds := CALL_SECONDS.get(trial.workload):
        time.sleep(seconds)
    _write(invoice, reference=f"R{invoice}")


async def register_async(invoice: int) -> None:
    stamp("registered", invoice)
    await asyncio.sleep(CALL_SECONDS[current().workload])
    await sync_to_async(_write)(invoice, reference=f"R{invoice}")


def mark_sent(invoice: int) -> None:
    _write(invoice, status="sent")
    stamp("sent", invoice)


def _write(invoice: int, **values: str) -> None:
    invoices().filter(pk=invoice).update(**values)
    if current().options.get("pool"):
        connection.close()
