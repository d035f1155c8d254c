"""One invoice, with its real instance beside the model's, and all that the two must agree on."""

import re
from collections import Counter
from datetime import timedelta

from django.utils import timezone
from hypothesis import event

import flows
from errorcodes import OptimisticLockingError
from flows.models import Message, ProcessInstance
from flows.testing import path_of
from tests.model import reference
from tests.model.plans import FIELDS
from tests.shop.models import Invoice, LedgerEntry

#: Every skip of time adds a minute to whole hours, so no timer falls due just as a skip ends. Nor does this.
_DEADLINE = 3 * reference.HOUR + 50

_ERRORS = {
    "fault": OSError,
    "permanent": flows.PermanentError,
    "later": lambda text: flows.RetryAfter(timedelta(hours=reference.RETRY_AFTER_HOURS), text),
    "conflict": OptimisticLockingError,
    "Declined": lambda text: flows.BusinessError("Declined", text),
    "Unheard": lambda text: flows.BusinessError("Unheard", text),
}


def id_of(step_name):
    return step_name.removesuffix("_new")


class Subject:
    def __init__(self, plan, surroundings, *, offset, version):
        self.plan, self.offset, self.calls, self.finished, self.undone = plan, offset, {}, [], []
        #: The abort that awaits one of its calls, and the steps of the calls whose workers were lost, by key.
        self.trap, self.lost = None, {}
        self.key = Invoice.objects.create(sent_at=timezone.now() + timedelta(minutes=_DEADLINE)).pk
        #: Loaded before any step ran, and saved again and again, to undo nothing.
        self.stale = Invoice.objects.get(pk=self.key)
        self.instance = ProcessInstance.objects.for_record(self.stale).get()
        self.model = reference.Instance(
            plan,
            surroundings,
            offset=offset,
            version=version,
            deadline=surroundings.now + _DEADLINE,
            finished_at=lambda *call: self._finished_at(*call),
        )

    def __repr__(self):
        return f"invoice {self.offset}"

    def edit(self, **values):
        invoice = Invoice.objects.get(pk=self.key)
        for name, value in values.items():
            setattr(invoice, name, value)
        invoice.save()

    def void(self):
        self.edit(status="void")

    def delete(self):
        Invoice.objects.get(pk=self.key).delete()

    def cancel(self):
        flows.cancel(self.instance)

    def cancel_and_undo(self):
        flows.cancel(self.instance, undo=True)

    def spring_trap(self, claim):
        """Abort the instance under this claim if a trap is set for it. Returns whether the call's worker is lost."""
        trap, step_id = self.trap, id_of(claim.call.name)
        if not (trap and claim.instance.is_live and step_id in trap.steps):
            return False
        self.trap = None
        event(f"{trap.how} in a call that {'is lost' if trap.is_lost else 'ends'}")
        getattr(self, trap.how)()
        if trap.is_lost:
            self.lost[claim.token.visit] = step_id
        return trap.is_lost

    def work(self, step):
        """The delegate of every call and every undo: it writes, and then does as its script says."""
        planned = self.plan.steps[self._step_with_key(step.undoes) if step.undoes else id_of(step.name)]
        name, script = (("undo", planned.id), planned.undo_script) if step.undoes else (planned.id, planned.script)
        made = self.calls.setdefault(name, [])
        outcome = reference.outcome_of(script, self.offset + len(made))
        made.append((step.idempotency_key, step.attempt, outcome))
        LedgerEntry.objects.create(name=str(name), key=self.key)
        if outcome != "ok":
            raise _ERRORS[outcome](f"{planned.id}#{len(made)}")
        if step.undoes:
            self.undone.append((planned.id, step.undoes, step.outcome_unknown))
        else:
            self.finished.append(step.idempotency_key)

    def check(self):
        self.instance = ProcessInstance.objects.select_related("definition").get(pk=self.instance.pk)
        observed, expected = self._observed(), self._expected()
        differences = {key: (observed[key], expected[key]) for key in expected if observed[key] != expected[key]}
        assert not differences, f"{self}, as (engine, model): {differences}"
        self._check_nothing_stalls_unseen()

    def _check_nothing_stalls_unseen(self):
        """Every path is due, waits on something that has a name, or has an open incident; and nothing else is open."""
        instance = self.instance
        tokens = list(instance.tokens.all())
        assert bool(tokens) == instance.is_live or instance.state == "cancelled"
        incidents = sorted(instance.incidents.open().values_list("visit", flat=True))
        assert incidents == sorted(token.visit for token in tokens if token.state == "stalled")
        tasks = set(instance.tasks.open().values_list("visit", flat=True))
        assert tasks <= {token.visit for token in tokens}
        for token in tokens:
            is_paused = token.state == "paused" and self.model.around.paused & {"", token.step}
            awaits_event = token.state == "waiting" and self.plan.steps[id_of(token.step)].kind in ("event", "message")
            is_awaited = token.visit in {*incidents, *tasks, *(other.fork for other in tokens)}
            assert token.due is not None or is_paused or awaits_event or is_awaited, f"{self}: {token} waits on nothing"

    def _observed(self):
        instance = self.instance
        record = Invoice.objects.filter(pk=self.key).values(*FIELDS, "status", "urgent", "total").first()
        for name in FIELDS if record else ():
            record[name] = re.sub(r".*(s\d+#\d+).*", r"\1", record[name])
        return {
            "state": instance.state,
            "version": instance.definition.version,
            "record": record,
            "vars": instance.vars,
            "untaken": list(
                Message.objects.untaken().filter(key=self.key).order_by("pk").values_list("name", "payload")
            ),
            "incidents": sorted(id_of(incident.step) for incident in instance.incidents.open()),
            "tasks": sorted(id_of(task.step) for task in instance.tasks.open()),
            "left": Counter(map(id_of, path_of(instance))),
            "writes": Counter(LedgerEntry.objects.filter(key=self.key).values_list("name", flat=True)),
            **_numbered(self.calls, self.undone),
        }

    def _expected(self):
        model = self.model
        succeeded = Counter(str(name) for name, made in model.calls.items() for call in made if call[2] == "ok")
        return {
            "state": model.state,
            "version": model.version,
            "record": model.record,
            "vars": model.vars,
            "untaken": [(name, payload) for name, payload, _sent in model.sent],
            "incidents": sorted(path.step.id for path in model.at("stalled")),
            "tasks": sorted(path.step.id for path in model.at("waiting", kind="task")),
            "left": model.left,
            "writes": succeeded - model.rolled_back,
            **_numbered(model.calls, model.undone),
        }

    def _step_with_key(self, key):
        made_by = (name for name, made in self.calls.items() if any(call[0] == key for call in made))
        return self.lost.get(key) or next(made_by)

    def _finished_at(self, model, step, visit):
        pairs = zip(model.calls.get(step.id, ()), self.calls.get(step.id, ()), strict=False)
        keys = [real[0] for planned, real in pairs if planned[0] == visit and real[0] in self.finished]
        return self.finished.index(keys[-1]) if keys else -1


def _numbered(calls, undone):
    """With keys numbered by first use, so that the two sides compare by which calls share one."""
    numbers = {}
    calls = {
        name: [(numbers.setdefault(key, len(numbers)), *rest) for key, *rest in calls[name]]
        for name in sorted(calls, key=str)
    }
    return {"calls": calls, "undone": [(step_id, numbers.get(key), unknown) for step_id, key, unknown in undone]}
