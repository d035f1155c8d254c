"""Saving, publishing, mail, tasks and external work."""

from __future__ import annotations

import itertools

from django.core import mail

import flows
from benchmarks.features.bench import Bench, milliseconds, show
from flows.models import ProcessDefinition, ProcessInstance, UserTask
from flows.testing import advance
from tests.shop.models import Invoice, Recipient
from tests.support import publish


def saves(bench: Bench) -> None:
    publish("rest wait: after: P1D", head='trigger: {onCreate: Invoice, when: "total > 0"}')
    show("`create()`, trigger does not match", milliseconds(Invoice.objects.create, 300))
    show("`create()`, trigger matches", milliseconds(lambda: Invoice.objects.create(total=1), 300))
    show("`delete()`, with an instance", milliseconds(lambda: Invoice.objects.last().delete(), 100))
    start = {"process": "Flow", "record": Invoice.objects.first().pk}
    show("start, REST", milliseconds(lambda: bench.post("/api/flows/instances/", start), 100))


def publishing(bench: Bench) -> None:
    serial = itertools.count()
    for size in (10, 1000):
        steps = [
            f"s{n}: delegate: noop, retry: {{count: 3, every: PT1M}}, onError: s{min(n + 3, size - 1)}"
            if n % 3 == 0 and n < size - 1
            else f"s{n}: setField: note, value: v{n}"
            for n in range(size)
        ]
        source = publish(*steps).source

        def changed(source: str = source) -> str:
            return f"{source}# {next(serial)}\n"

        show(f"publish {size:,} steps, Python", milliseconds(lambda: flows.publish(changed()), 3))
        through_rest = milliseconds(lambda: bench.post("/api/flows/definitions/", {"source": changed()}), 3)
        show(f"publish {size:,} steps, REST", through_rest)
        page = f"/admin/flows/processdefinition/{ProcessDefinition.objects.current().get().pk}/change/"
        show(f"draw {size:,} steps, first time", milliseconds(lambda page=page: bench.get(page)))
        show(f"draw {size:,} steps, again", milliseconds(lambda page=page: bench.get(page), 3))


def fan_out(bench: Bench) -> None:
    publish('tell: notify: {forEach: Recipient, to: email, subject: "{record.number}", body: x, outcome: delivery}')
    for size in (10, 10_000):
        invoice, mail.outbox = Invoice.objects.create(), []
        Recipient.objects.bulk_create(Recipient(invoice=invoice, email=f"{n}@x.example") for n in range(size))
        flows.start("Flow", invoice)
        show(f"fan-out of {size:,}, mail kept in memory", milliseconds(advance))
        assert len(mail.outbox) == size


def tasks(bench: Bench) -> None:
    publish("review userTask: assignee: Finance", "approve: setField: status, value: approved")
    bench.start(10_000)
    advance()
    waiting = iter(UserTask.objects.all()[:400])
    ways = {
        "Python": lambda: flows.complete_task(next(waiting), bench.user),
        "REST": lambda: bench.post(f"/api/flows/tasks/{next(waiting).pk}/complete/"),
        "admin": lambda: bench.submit(f"/admin/flows/usertask/{next(waiting).pk}/change/", {}),
    }
    for way, complete in ways.items():
        show(f"complete a task, {way}", milliseconds(complete, 100))
    assert Invoice.objects.filter(status="approved").count() == 303
    show("inbox of 10,000, admin", milliseconds(lambda: bench.get("/admin/flows/usertask/"), 5))
    show("inbox of 10,000, REST", milliseconds(lambda: bench.get("/api/flows/tasks/"), 5))


def external_work(bench: Bench) -> None:
    publish("work: topic: ledger", "send: setField: status, value: sent")
    bench.start(10_000)
    advance()
    base, fetched = "/api/flows/engine-rest/external-task", []
    for size in (1, 100):
        asked = {"workerId": "w", "maxTasks": size, "topics": [{"topicName": "ledger", "lockDuration": 600_000}]}
        fetch = milliseconds(lambda asked=asked: fetched.extend(bench.post(f"{base}/fetchAndLock", asked).json()), 10)
        show(f"fetchAndLock {size} of 10,000", fetch)
    complete = milliseconds(lambda: bench.post(f"{base}/{fetched.pop()['id']}/complete", {"workerId": "w"}), 100)
    show("complete an external task", complete)
    assert ProcessInstance.objects.filter(state="completed").count() == 101
