"""A real cluster is killed while it talks to a real mail server."""

import asyncio

import pytest

import flows
from tests.setups.programs import cluster
from tests.setups.workload import PATIENCE
from tests.shop.models import Recipient
from tests.support import fresh, postgres_only, publish, wait_until

pytestmark = [postgres_only, pytest.mark.django_db(transaction=True)]


def test_nobody_is_mailed_twice_after_the_worker_is_killed(log, invoice, smtp):
    """One step has been accepted for one of its two recipients, and a fan-out is between its rows."""
    accept, stuck = smtp.handle_RCPT, []

    async def hang():
        stuck.append(True)
        await asyncio.sleep(PATIENCE)

    async def answer(server, session, envelope, address, options):
        if address == "b@x.example" and not stuck:
            session.hangs = True
            return "450 Busy"
        if address == "2@x.example" and len(stuck) == 1:
            await hang()
        return await accept(server, session, envelope, address, options)

    async def say_goodbye(server, session, envelope):
        if hasattr(session, "hangs"):
            await hang()
        return "221 Bye"

    smtp.handle_RCPT, smtp.handle_QUIT = answer, say_goodbye
    Recipient.objects.bulk_create(Recipient(invoice=invoice, email=f"{n}@x.example") for n in range(4))
    publish(
        'tell: notify: {to: "a@x.example, b@x.example", subject: s, body: b}, retry: {count: 1, every: PT0.1S}',
        "all: notify: {forEach: Recipient, to: email, subject: s, body: b}",
    )
    instance, site = flows.start("Flow", invoice), smtp.settings | {"FLOWS": {"LEASE": "PT1S"}}
    # Leaving the block kills the cluster.
    for has_come_far_enough in (lambda: stuck, lambda: len(stuck) == 2, lambda: not fresh(instance).is_live):
        with cluster(log, **site):
            wait_until(has_come_far_enough, PATIENCE)
    assert [each[0] for message in smtp.messages for each in message.recipients] == list("ab0123")
    history = [entry.message for entry in instance.history.all()]
    assert "Mailed 0@x.example, 1@x.example, 2@x.example, 3@x.example." in history
