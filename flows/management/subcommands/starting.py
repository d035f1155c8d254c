"""`flows start`."""

from __future__ import annotations

import json
import sys
from argparse import ArgumentParser, Namespace
from typing import Any

from django.core.exceptions import FieldError, ValidationError
from django.db.models import Model

from flows.db.primary import alias, atomic
from flows.exceptions import InvalidInput
from flows.language.graph import Process
from flows.management import arguments
from flows.management.subcommands.base import Subcommand
from flows.management.terminal import Terminal, counted
from flows.operations import definitions, starting
from flows.operations.records import find


class Start(Subcommand):
    help = "Start a process by hand: once, for some records, or for every record that matches."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("process", type=arguments.name)
        parser.add_argument("keys", nargs="*", type=arguments.name, metavar="KEY", help="A record's primary key.")
        pairs: dict[str, Any] = {"action": "append", "default": [], "type": arguments.pair}
        parser.add_argument(
            "--where", metavar="LOOKUP=VALUE", help="Every record that matches, as in filter().", **pairs
        )
        parser.add_argument("--all", action="store_true", help="Every record.")
        parser.add_argument("--var", metavar="NAME=TEXT", help="A var whose value is text.", **pairs)
        parser.add_argument("--vars", metavar="JSON", help="Vars as a JSON object, or - to read that from stdin.")
        parser.add_argument("--business-key", type=arguments.name)
        parser.add_argument("--idempotency-key", type=arguments.name, help="Repeating it starts nothing more.")
        parser.add_argument("--priority", type=int, help="Higher goes first. By default, the process's.")
        arguments.add_actor(parser)
        arguments.add_confirmation(parser)

    def run(self, options: Namespace, terminal: Terminal) -> None:
        process = definitions.find(options.process).graph
        if options.all or options.where:
            _start_matching(process, options, terminal)
            return
        records: list[Model | None] = list(dict.fromkeys(find(_model(process), key) for key in options.keys))
        if len(records) > 1 and options.idempotency_key:
            raise InvalidInput("An idempotency key is for one start. Give one record.")
        given, by = _vars(options), arguments.actor(options)
        keys = {
            "business_key": options.business_key,
            "idempotency_key": options.idempotency_key,
            "priority": options.priority,
        }
        with atomic():
            started = [starting.start(process.name, record, given, by=by, **keys) for record in records or [None]]
        for instance in started:
            record = f" for {instance.record_model}:{instance.record_key}" if instance.record_model else ""
            terminal.say(f"Started {instance}{record}.", "green")


def _start_matching(process: Process, options: Namespace, terminal: Terminal) -> None:
    if options.keys or options.var or options.vars or options.business_key:
        raise InvalidInput("--all and --where take no records' keys, vars or business key.")
    model = _model(process)
    try:
        records = model._default_manager.using(alias()).filter(**arguments.mapping("--where", options.where))
    except (FieldError, ValidationError, ValueError, TypeError) as error:
        raise InvalidInput(f"--where cannot be used: {' '.join(getattr(error, 'messages', [str(error)]))}") from error
    if options.interactive and (count := records.values("pk").distinct().count()):
        terminal.confirm(f"Start {process.name} for {counted(count, 'record')}?")
    started = starting.start_many(
        process.name,
        records,
        by=arguments.actor(options),
        idempotency_key=options.idempotency_key,
        priority=options.priority,
    )
    terminal.say(f"Started {counted(started, 'instance')} of {process.name}.", "green")


def _model(process: Process) -> type[Model]:
    if process.record is None:
        raise InvalidInput(process.defect or f"{process.name} runs over no record.")
    return process.record.model


def _vars(options: Namespace) -> dict[str, Any]:
    try:
        given = {} if options.vars is None else json.loads(sys.stdin.read() if options.vars == "-" else options.vars)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"--vars is not JSON: {error}.") from None
    if not isinstance(given, dict):
        raise InvalidInput('--vars must be a JSON object, such as {"region": "eu"}.')
    return given | arguments.mapping("--var", options.var)
