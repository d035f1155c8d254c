from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from django.core.management import call_command
from django.db import transaction

import flows
from benchmarks import trial

DEFINITION = """
processes:
  - name: Invoice
    record: Invoice
    steps:
      - { name: issue, kind: serviceTask, args: { %s } }
      - { name: register, kind: serviceTask, args: { delegate: register, retry: { count: 2, every: PT1S } } }
      - { name: markSent, kind: serviceTask, args: { %s } }
"""


def options(workload: str) -> dict[str, Any]:
    """The defaults, but for the broker's `poll` and for `CONCURRENCY` where the workload is about them."""
    particular: dict[str, dict[str, Any]] = {
        "latency": {"poll": 0.01},
        "remote": {"flows": {"CONCURRENCY": 400}},
        "long_calls": {"flows": {"CONCURRENCY": 1500}},
        "long_async_calls": {"flows": {"CONCURRENCY": 1500}},
    }
    return {"processes": 1, "workers": 2, "poll": 0.2} | particular.get(workload, {})


def django_settings() -> dict[str, Any]:
    given = trial.current().options
    return {
        "INSTALLED_APPS": ["django.contrib.auth", "django.contrib.contenttypes", "django_q", "errorcodes", "flows"],
        "Q_CLUSTER": {"orm": "default", "timeout": 60, "retry": 120} | {k: given[k] for k in ("workers", "poll")},
        "FLOWS": given.get("flows", {}),
    }


def starter() -> Callable[[int], object]:
    _register()
    setters = ("setField: status, value: issued", "setField: status, value: sent")
    flows.publish(DEFINITION % (("delegate: issue", "delegate: mark_sent") if _all_delegates() else setters))
    records = trial.invoices().in_bulk() if trial.current().workload not in ("start_many", "memory") else {}
    return lambda invoice: flows.start("Invoice", records[invoice])


def start_all() -> None:
    flows.start_many("Invoice", trial.invoices().all())


def work(index: int) -> None:
    _register()
    call_command("qcluster", skip_checks=True)


def unfinished() -> int:
    return trial.count_where("flows_token WHERE step <> 'parked'")


def _all_delegates() -> bool:
    return trial.current().workload == "delegates"


def _register() -> None:
    model = trial.invoices().model
    flows.register(model, status="status")
    for business_step in (trial.issue, trial.register, trial.mark_sent):
        flows.delegate(name=business_step.__name__)(lambda step, run=business_step: run(step.record.pk))
    if trial.current().workload == "long_async_calls":
        flows.delegate(name="register")(lambda step: trial.register_async(step.record.pk))
    if not _all_delegates():
        # A setter runs no code of ours, so gates take its time.
        flows.gate(model, status="issued")(lambda invoice: trial.stamp("issued", invoice.pk))
        flows.gate(model, status="sent")(
            lambda invoice: transaction.on_commit(partial(trial.stamp, "sent", invoice.pk))
        )
