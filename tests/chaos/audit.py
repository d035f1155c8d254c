"""Compares what is stored, and what the outside world saw, with what each invoice should have come to."""

from collections import Counter, defaultdict
from itertools import pairwise

from errorcodes import Code
from flows.models import HistoryEntry, Incident, ProcessInstance, Token
from tests.chaos import workload
from tests.shop.models import Invoice, LedgerEntry
from tests.worker.troubles import trace

#: The deeds that never succeed, with words from the cause that each must leave.
CAUSES = {"fail": "partner is down", "die": "worker died", "hang": "time limit", "hang in a query": "time limit"}


def _by(key, rows):
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return groups


class Audit:
    def __init__(self, flows):
        self.flows = flows
        self.invoices = list(Invoice.objects.all())
        self.instances = _by(lambda instance: int(instance.record_key), ProcessInstance.objects.all())
        self.history = _by(lambda entry: entry.instance_id, HistoryEntry.objects.all())
        self.tokens = _by(lambda token: token.instance_id, Token.objects.all())
        self.incidents = _by(lambda incident: incident.instance_id, Incident.objects.open())
        self.ledger = _by(lambda entry: int(entry.name.split()[0]), LedgerEntry.objects.all())
        self.calls = _by(lambda call: call.record, trace.read("calls"))
        self.edited = {edit.record for edit in trace.read("edits")}
        self.stopped = {stop.worker for stop in trace.read("stops")}

    def findings(self):
        if sorted(int(invoice.number) for invoice in self.invoices) != list(range(self.flows)):
            yield f"{len(self.invoices)} invoices are stored, not one for each of {self.flows} numbers."
        if orphans := (self.instances.keys() | self.ledger.keys()) - {invoice.pk for invoice in self.invoices}:
            yield f"Instances or writes have no record: {sorted(orphans)}."
        for invoice in self.invoices:
            for what, found, expected in self._comparisons(invoice):
                if found != expected:
                    yield f"Invoice {invoice.pk} ({invoice.reference or 'plain'}): {what}: {found}, not {expected}."

    def figures(self):
        statuses = Counter(invoice.status for invoice in self.invoices)
        lost = HistoryEntry.objects.filter(kind="noted") | HistoryEntry.objects.filter(code=Code.WORKER_LOST)
        return {
            "Ended sent / on the error route / stalled with an incident": (
                f"{statuses['sent']:,} / {statuses['failed']:,} / {len(self.incidents):,}"
            ),
            "Calls made / writes committed": f"{_total(self.calls):,} / {_total(self.ledger):,}",
            "Claims taken over from a lost worker": f"{lost.count():,}",
            "Edits saved from stale copies": f"{len(self.edited):,}",
        }

    def _comparisons(self, invoice):
        """What is compared, what was found, and what was expected."""
        instances = self.instances.get(invoice.pk, [])
        yield "instances", len(instances), 1
        if len(instances) != 1:
            return
        instance, cause = instances[0], CAUSES.get(invoice.reference)
        last_call, stalls = "insist" if invoice.urgent else "send", bool(cause and invoice.urgent)
        outcome = ("stalled", "issued") if stalls else ("completed", "failed" if cause else "sent")
        yield "state and status", (instance.state, invoice.status), outcome
        yield "tokens", [token.state for token in self.tokens.get(instance.pk, [])], ["stalled"] * stalls
        incidents = self.incidents.get(instance.pk, [])
        yield "open incidents", [incident.step for incident in incidents], [last_call] * stalls
        if cause:
            message = incidents[0].message if incidents else invoice.failure_message
            # A hang that is stopped with SIGSTOP may end as a death.
            yield f"cause in {message!r}", cause in message or "worker died" in message, True
        if invoice.pk in self.edited:
            yield "the edit", invoice.note, "edited"

        history = self.history[instance.pk]
        path = ["issue", "both", "book", "rest", "file", "which"]
        path += [] if stalls else [last_call, "why" if cause else "sent"]
        yield (
            "steps left",
            sorted(entry.step for entry in history if entry.outlet and entry.step != "both"),
            sorted(set(path) - {"both"}),
        )

        calls = _by(lambda call: call.step, self.calls[invoice.pk])
        keys = {step: {call.key for call in made} for step, made in calls.items()}
        yield (
            "idempotency keys",
            {step: len(used) for step, used in keys.items()},
            dict.fromkeys(["book", "file", last_call], 1),
        )
        succeeded = ["book", "file"] if cause else ["book", "file", last_call]
        written = sorted((entry.name.split()[1], entry.key) for entry in self.ledger.get(invoice.pk, []))
        yield "writes", written, sorted((step, key) for step in succeeded for key in keys.get(step, ["no call"]))
        for step, made in calls.items():
            yield f"early retries of {step}", _early_retries(made), []
            yield f"attempts at {step} beyond its count", [c for c in made if c.attempt > 1 + workload.RETRIES], []
            ends = [entry.at.timestamp() for entry in history if entry.step == step and entry.kind == "succeeded"]
            # A worker that was stopped just before its call makes it late.
            late = [call for call in made if ends and call.at > ends[0] + 0.1 and call.pid not in self.stopped]
            yield f"calls of {step} after it had succeeded", late, []
        if invoice.reference == "fail":
            yield "attempts", max(call.attempt for call in calls[last_call]), 1 + workload.RETRIES


def _early_retries(calls):
    firsts = [min(call.at for call in made) for _, made in sorted(_by(lambda call: call.attempt, calls).items())]
    return [later - earlier for earlier, later in pairwise(firsts) if later - earlier < workload.RETRY_SECONDS]


def _total(groups):
    return sum(map(len, groups.values()))
