"""`flows rename` and `forget`, for the changes to models that `migrate` cannot follow by itself."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from django.apps import apps

from flows.exceptions import InvalidInput, NotFound
from flows.management import arguments
from flows.management.subcommands.base import Subcommand
from flows.management.terminal import Terminal
from flows.operations import renames
from flows.registry import registry


class Rename(Subcommand):
    help = "Carry instances, triggers and stored definitions over to a model's or a field's new name."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("old", type=arguments.name, help="app.Model or app.Model.field")
        parser.add_argument("new", type=arguments.name, help="The same, as the code now has it.")

    def run(self, options: Namespace, terminal: Terminal) -> None:
        (old, old_field), (new, new_field) = _parsed(options.old), _parsed(options.new)
        if bool(old_field) != bool(new_field) or (old_field and old != new):
            raise InvalidInput("Give two models, or two fields of one model.")
        try:
            fields = {field.name for field in apps.get_model(new)._meta.local_concrete_fields}
        except LookupError:
            raise NotFound(f"There is no model {new}.") from None
        if new_field and new_field not in fields:
            raise NotFound(f"{new} has no field {new_field}.")
        if old_field in fields or (not old_field and old in registry.models):
            raise InvalidInput(f"The code still has {options.old}, so it has not been renamed.")
        if old_field:
            renames.rename_field(new, old_field, new_field)
        elif old in renames.labels_in_use() and new not in registry.models:
            raise InvalidInput(f"{new} is not registered, so flows cannot run over it.")
        else:
            renames.rename_model(old, new)
        terminal.say(f"Flows now take {options.old} to be {options.new}.", "green")


class Forget(Subcommand):
    help = "Delete the triggers and once-only marks of a model that has been deleted."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("model", type=arguments.name, help="app.Model")

    def run(self, options: Namespace, terminal: Terminal) -> None:
        label, field = _parsed(options.model)
        if field or label not in renames.labels_in_use():
            raise NotFound(f"No flow uses a model {options.model}.")
        if label in registry.models:
            raise InvalidInput(f"{label} is still registered.")
        renames.forget_model(label)
        terminal.say(f"Flows have forgotten {label}.", "green")


def _parsed(name: str) -> tuple[str, str]:
    """The model's label, and the field's name if there is one."""
    parts = name.split(".")
    if len(parts) not in (2, 3) or not all(part.isidentifier() for part in parts):
        raise InvalidInput(f"Write app.Model or app.Model.field, not {name!r}.")
    return f"{parts[0]}.{parts[1].lower()}", "".join(parts[2:])
