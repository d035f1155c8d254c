"""What the site, its people and an operator do. Each move is made on the engine, and then on the model."""

from datetime import timedelta
from functools import partial
from unittest import mock

from django.contrib.auth.models import Group, User
from hypothesis import event, note

import flows
from errorcodes import EngineError
from flows.engine.attempts import attempt as attempts
from flows.testing import advance
from tests.model import reference
from tests.model.plans import random_plan
from tests.model.subjects import Subject, id_of
from tests.shop.models import Invoice, Payment

_MOST_SUBJECTS = 4
#: How much of these is done in the caller's request is the engine's choice, so the workers run before and after.
_WITH_WORKERS = ("wait", "pay", "send", "complete", "interrupt")


class Game:
    def __init__(self, random):
        self.pick, self.plan, self.around = random.choice, random_plan(random), reference.Surroundings()
        self.version, self.subjects, self.is_settled, self.sent = 1, [], False, 0
        #: Those that are checked after each move. One that has ended is checked when it is touched, and at the end.
        self.active = []
        self.clerk = User.objects.create(username="clerk")
        self.clerk.groups.add(Group.objects.create(name="clerks"))
        for name in ("work", "unwork"):
            flows.delegate(name=name)(self._work)
        note(repr(self.plan))
        flows.publish(self.plan.text(1))

    def play(self, moves):
        with mock.patch.object(attempts, "attempt", partial(self._attempt, attempts.attempt)):
            self._play(moves)

    def _play(self, moves):
        for _ in range(self.pick([1, 2])):
            self.create()
        self.settle()
        for _ in range(moves):
            subject, name = self.pick([(each, name) for each in self.subjects for name in self._moves(each.model)])
            if name in _WITH_WORKERS:
                self.settle()
            note(f"{name}: {subject}")
            self.is_settled = False
            self.active += [subject] * (subject not in self.active)
            getattr(self, name)(subject)
            # Sometimes the next move comes before any worker has looked.
            if name in _WITH_WORKERS or self.pick([True, True, False]):
                self.settle()
        self.settle()
        for subject in self.subjects:
            subject.check()

    def settle(self):
        if self.is_settled:
            return
        self.is_settled = True
        note("the workers run")
        advance()
        for subject in self.subjects:
            subject.model.settle()
        for subject in self.active:
            subject.check()
        self.active = [subject for subject in self.active if subject.model.paths]

    def _moves(self, model):
        """Moves that would do something come more often than those that are refused."""
        moves = [self.pick(["intervene", "migrate", "edit" if model.record else "wait"])]
        if model.paths:
            moves += ["wait"] * 6 + ["pause"] + ["migrate"] * 2 * (model.version == 1)
        moves += ["resume"] * 3 * bool(self.around.paused)
        moves += ["intervene"] * 8 * bool(model.at("stalled", "retrying"))
        moves += ["complete"] * 6 * bool(model.at("waiting", kind="task"))
        moves += ["create"] * (len(self.subjects) < _MOST_SUBJECTS) * (1 if model.paths else 3)
        if model.is_rerun_specified and (model.routed or self.pick([False, False, False, True])):
            moves += ["rerun"] * (15 if model.routed and model.state == "completed" else 1)
        if model.record:
            moves += ["end"]
        if model.record and model.paths:
            moves += ["pay"] * (5 if model.at("waiting", kind="event") else 2) + ["edit", "edit", "end"]
        if model.is_live and not model.trap:
            moves += ["interrupt"] * (4 if model.at("stalled") else 1)
        if self.plan.messages:
            moves += ["send"] * (5 if model.at("waiting", kind="message") else 2)
        return moves

    def _subject_of(self, instance):
        return next(subject for subject in self.subjects if subject.instance.pk == instance.pk)

    def _attempt(self, attempt, claim):
        """A worker has claimed a call. Its instance may be aborted now, and the worker may be lost."""
        if not self._subject_of(claim.instance).spring_trap(claim):
            attempt(claim)

    def _work(self, step):
        self._subject_of(step.instance).work(step)

    def _both(self, name, real, modelled):
        try:
            real()
            refusal = None
        except EngineError as error:
            refusal = error
        event(f"{name} {'refused' if refusal else 'done'}")
        note(f"  {name}: {refusal or 'done'}")
        assert modelled() == (refusal is None), f"{name}: the engine's answer was {refusal or 'yes'!r}"

    def create(self, subject=None):
        self.subjects.append(Subject(self.plan, self.around, offset=len(self.subjects), version=self.version))
        self.active.append(self.subjects[-1])
        if self.pick([False, False, False, True]):
            self._set_trap(self.subjects[-1], self._lone_steps())

    def interrupt(self, subject):
        """Abort in the middle of a later call. In a branch that takes a retry, so that no other path races the call."""
        stalled = [path for path in subject.model.at("stalled") if path.step.kind == "call" or path.undoing]
        if self.around.paused or not stalled:
            self._set_trap(subject, self._lone_steps())
            return
        path = stalled[self.pick(range(len(stalled)))]
        self._set_trap(subject, {path.step.id})
        flows.retry(self._incident_at(subject, path))
        subject.model.retry([path])

    def _lone_steps(self):
        """The steps at which a path is its instance's only one."""
        steps = self.plan.steps.values()
        return () if any("timeout" in step.routes for step in steps) else [step.id for step in steps if not step.fork]

    def _set_trap(self, subject, steps):
        ways = (
            ["cancel", "cancel_and_undo"]
            + ["void"] * 2 * self.plan.aborts
            + ["delete"] * (not self.plan.refuses_delete)
        )
        trap = reference.Trap(frozenset(steps), self.pick(ways), is_lost=self.pick([False, False, True]))
        note(f"  {trap}")
        subject.trap = subject.model.trap = trap

    def _incident_at(self, subject, path):
        incidents = subject.instance.incidents.open().order_by("pk")
        return next(incident for incident in incidents if id_of(incident.step) == path.step.id)

    def wait(self, subject):
        minutes = self.pick([0, 1, 1, 2, 3, 9]) * reference.HOUR + 1
        note(f"  {minutes} minutes")
        advance(timedelta(minutes=minutes))
        for _ in range(minutes):
            self.around.now += 1
            for each in self.subjects:
                each.model.settle()

    def edit(self, subject):
        values = {"urgent": self.pick([True, False]), "total": self.pick([10, 0])}
        note(f"  {values}")
        subject.edit(**values)
        subject.stale.save(update_fields=["status", "delivery", "failure_message"])
        subject.model.edit(values)

    def pay(self, subject):
        Payment.objects.create(invoice_id=subject.key)
        subject.model.pay()

    def send(self, subject):
        """Sometimes twice under one idempotency key, as a provider repeats a webhook."""
        name, self.sent = self.pick(self.plan.messages), self.sent + 1
        note(f"  {name}: {self.sent}")
        for _ in range(self.pick([1, 1, 2])):
            flows.send(name, subject.key, self.sent, idempotency_key=str(self.sent))
        subject.model.send(name, self.sent)

    def complete(self, subject):
        if paths := subject.model.at("waiting", kind="task"):
            path = paths[self.pick(range(len(paths)))]
            tasks = [task for task in subject.instance.tasks.open().order_by("pk") if id_of(task.step) == path.step.id]
            self._both(
                "complete", partial(flows.complete_task, tasks[0], self.clerk), partial(subject.model.complete, path)
            )

    def end(self, subject):
        model, how = subject.model, self.pick(["void", "void", "update", "cancel", "cancel_and_undo", "delete"])
        if how not in ("void", "update"):
            self._both(how, getattr(subject, how), getattr(model, how))
        elif how == "update" and model.movable():
            # No save tells the flow, which must notice before its next move.
            note("  void by update()")
            Invoice.objects.filter(pk=subject.key).update(status="void")
            model.void(quietly=True)
            self.settle()
        elif model.record["status"] != "void":
            note("  void")
            subject.void()
            model.void()

    def intervene(self, subject):
        name, model = self.pick(["retry", "retry", "skip", "take_error_route"]), subject.model
        target, paths = subject.instance, model.at("stalled", "retrying")
        if (stalled := model.at("stalled")) and self.pick([False, True]):
            paths = [stalled[self.pick(range(len(stalled)))]]
            target = self._incident_at(subject, paths[0])
            note(f"  the incident at {target.step}")
        self._both(name, partial(getattr(flows, name), target), partial(getattr(model, name), paths))

    def rerun(self, subject):
        self._both("rerun", partial(flows.rerun, subject.instance), subject.model.rerun)

    def migrate(self, subject):
        if self.version == 1:
            self.version = 2
            flows.publish(self.plan.text(2) + "\n")
        steps = {step_id: self.plan.name(step_id, 2) for step_id in self.plan.steps} if self.plan.renames else None
        self._both("migrate", partial(flows.migrate, subject.instance, steps=steps), subject.model.migrate)

    def pause(self, subject):
        name = self.plan.name(self.pick(["", "", *self.plan.steps]), subject.model.version)
        note(f"  {name!r}")
        flows.pause("Flow", name)
        self.around.paused.add(name)

    def resume(self, subject):
        name = self.pick(sorted(self.around.paused))
        note(f"  {name!r}")
        flows.resume("Flow", name)
        self.around.paused.remove(name)
