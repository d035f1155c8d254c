"""The django-q2 task that wakes a worker. Brokers hold messages that name it, so its path must stay."""

from __future__ import annotations

from flows.worker import process


def run(*unused: object) -> None:
    """It returns at once: the work is done on the worker's own threads. Messages from 0.1.0 have an argument."""
    if worker := process.current():
        worker.wake(by_message=True)
