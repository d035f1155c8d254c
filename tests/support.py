"""Shorthand for the tests."""

import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from django.db import connection

import flows
from flows.db.claim_queries import queue_status
from flows.engine.advance import advance
from flows.engine.calls.capacity import Capacity
from flows.engine.scheduling import Scheduler

postgres_only = pytest.mark.skipif(connection.vendor != "postgresql", reason="needs PostgreSQL: set DATABASE_URL")


def publish(*steps, name="Flow", head="record: Invoice", forms=""):
    """Publish one process. A step is "name: args", or "name kind: args" for any kind but serviceTask."""
    lines = ["processes:", f"  - name: {name}", textwrap.indent(textwrap.dedent(head).strip(), "    "), "    steps:"]
    for step in steps:
        title, _, args = step.partition(":")
        step_name, _, kind = title.partition(" ")
        args = f", args: {{{args.strip()}}}" if args.strip() else ""
        lines.append(f"      - {{name: {step_name}, kind: {kind or 'serviceTask'}{args}}}")
    if forms:
        lines.append(f"forms: [{forms}]")
    return flows.publish("\n".join(lines) + "\n")[0]


def one_batch(size):
    """A single round of a worker's dispatcher. The calls that it claims are not made."""
    return advance(Scheduler(), queue_status(), Capacity(size, is_threaded=False), size=size)


def fresh(row):
    return type(row)._base_manager.get(pk=row.pk)


def raises(error):
    def function(step):
        raise error

    return function


@contextmanager
def receiving(signal, sender, receiver):
    signal.connect(receiver, sender)
    try:
        yield
    finally:
        signal.disconnect(receiver, sender)


def wait_until(condition, timeout=30):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still not so after {timeout} s"
        time.sleep(0.02)
    return result


def race(*functions):
    """Run the functions at once, each on a connection of its own. Returns what each returned or raised."""
    barrier = threading.Barrier(len(functions))

    def run(function):
        try:
            connection.ensure_connection()
            barrier.wait()
            return function()
        except Exception as error:
            return error
        finally:
            connection.close()

    with ThreadPoolExecutor(len(functions)) as pool:
        return list(pool.map(run, functions))


def elsewhere(function):
    """Run a function to its end on another connection."""
    (result,) = race(function)
    if isinstance(result, Exception):
        raise result
    return result
