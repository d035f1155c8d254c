"""`flows retry`, `skip`, `route`, `cancel` and `rerun`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from dataclasses import dataclass
from typing import Any

from django.core.management.base import CommandError
from django.db.models import Prefetch, QuerySet

from flows.management import arguments, selection
from flows.management.selection import Selection
from flows.management.subcommands.base import Subcommand
from flows.management.terminal import Column, Terminal, counted
from flows.models import ProcessInstance, Token
from flows.operations import actions, undoable
from flows.operations.base import Result

_PREVIEWED = 10


def add_arguments(parser: ArgumentParser) -> None:
    selection.add_arguments(parser)
    arguments.add_reason(parser)
    arguments.add_actor(parser)
    arguments.add_confirmation(parser)


def confirm(question: str, chosen: Selection, terminal: Terminal) -> None:
    """Show the first selected instances, and ask to go on. The `{}` in `question` is filled with their count."""
    ids = chosen.instance_ids
    paths = Prefetch("tokens", Token.objects.all())
    first = ProcessInstance.objects.filter(pk__in=ids[:_PREVIEWED]).order_by("pk").prefetch_related(paths)
    terminal.table(
        "Selected" if len(ids) <= _PREVIEWED else f"The first {_PREVIEWED} selected",
        [Column("Id", is_number=True), *map(Column, ("Process", "State", "At", "Record"))],
        (
            (
                instance.pk,
                instance.process,
                instance.activity,
                ", ".join(sorted(token.step for token in instance.tokens.all())),
                f"{instance.record_model}:{instance.record_key}" if instance.record_model else "",
            )
            for instance in first
        ),
    )
    terminal.confirm(question.format(counted(len(ids), "instance")))


def show_result(done: str, result: Result, terminal: Terminal, skipped: str = "Skipped") -> None:
    terminal.say(f"{done}: {result.done:,}.", "green" if result.done else "")
    for reason, count in result.skipped.most_common():
        terminal.say(f"{skipped} {count:,}: {reason}", "yellow")


def fail_if_all_refused(result: Result) -> None:
    if result.skipped and not result.done:
        raise CommandError("Nothing was done.")


@dataclass(kw_only=True)
class Action(Subcommand):
    help: str
    action: actions.Action
    question: str
    done: str

    def add_arguments(self, parser: ArgumentParser) -> None:
        add_arguments(parser)

    def question_for(self, targets: QuerySet[Any], options: Namespace) -> str:
        return self.question

    def keywords(self, options: Namespace) -> dict[str, Any]:
        return {"by": arguments.actor(options), "reason": options.reason}

    def run(self, options: Namespace, terminal: Terminal) -> None:
        targets = actions.instance_targets(self.action, selection.parsed(options))
        chosen = Selection.load(targets)
        if not chosen.targets:
            terminal.say("No instance matches.")
            return
        if options.interactive:
            confirm(self.question_for(targets, options), chosen, terminal)
        with terminal.progress(options.subcommand.title(), len(chosen.targets)) as advance:
            result = self.action.run(chosen.targets, progress=advance, **self.keywords(options))
        show_result(self.done, result, terminal)
        fail_if_all_refused(result)


class Cancel(Action):
    def add_arguments(self, parser: ArgumentParser) -> None:
        super().add_arguments(parser)
        parser.add_argument("--undo", action="store_true", help="Also run the undo of each completed step.")

    def question_for(self, targets: QuerySet[Any], options: Namespace) -> str:
        if options.undo:
            return "Cancel {}, and undo the completed steps?"
        if left := undoable.left_done(targets):
            return f"Without --undo, {counted(left.total(), 'completed step')} will stay done. {self.question}"
        return self.question

    def keywords(self, options: Namespace) -> dict[str, Any]:
        return super().keywords(options) | {"undo": options.undo}


ACTIONS = {
    "retry": Action(
        help="Try failing steps again now. A stalled one gets a fresh set of attempts.",
        action=actions.RETRY,
        question="Retry {}?",
        done="Queued for a retry",
    ),
    "skip": Action(
        help="Go on as if failing steps were done.",
        action=actions.SKIP,
        question="Skip the failing step of {}?",
        done="Queued to go on without the step",
    ),
    "route": Action(
        help="Give up on failing steps, and take their onError routes.",
        action=actions.ROUTE,
        question="Send {} down the error route?",
        done="Queued on the error route",
    ),
    "cancel": Cancel(
        help="End instances, with their tasks, timers, retries and incidents.",
        action=actions.CANCEL,
        question="Cancel {}? This cannot be undone.",
        done="Cancelled",
    ),
    "rerun": Action(
        help="Run instances that ended on an error route again, from the step that failed.",
        action=actions.RERUN,
        question="Run {} again from the failed step?",
        done="Queued to run again",
    ),
}
