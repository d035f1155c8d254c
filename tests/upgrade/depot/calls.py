"""The outside world: a log of the calls that reach it, and faults that `before` plans for them."""

import json
from collections import defaultdict
from pathlib import Path

from django.core.mail.backends.base import BaseEmailBackend

LOG = Path("calls.jsonl")

#: By parcel and step, functions that the next calls run, one each. Only the process that planned them has any.
planned = defaultdict(list)


def receive(parcel, step, **details):
    with LOG.open("a") as log:
        log.write(json.dumps({"parcel": parcel, "step": step, **details}, default=str) + "\n")
    run_planned(parcel, step)


def run_planned(parcel, step):
    if planned[parcel, step]:
        planned[parcel, step].pop(0)()


def received(parcel=None):
    calls = map(json.loads, LOG.read_text().splitlines())
    return [call for call in calls if parcel in (None, call["parcel"])]


class MailBackend(BaseEmailBackend):
    def send_messages(self, messages):
        for message in messages:
            receive(message.subject, message.to[0], key=message.message()["Message-ID"])
        return len(messages)
