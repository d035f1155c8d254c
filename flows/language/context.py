"""What the compiler knows about a process while it builds the steps: its record, vars, forms and other steps."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from flows.language.members import members
from flows.language.operands import Vocabulary
from flows.language.outline import Draft
from flows.language.problems import Location, Refused, shown
from flows.registry import Registration

if TYPE_CHECKING:
    from flows.language.forms import Forms


@dataclass(kw_only=True)
class Context:
    drafts: dict[str, Draft]
    forms: Forms
    record: Registration | None = None
    #: Whether the process may name a record that was refused. If so, steps do not complain that it has none.
    record_refused: bool = False
    #: Whether the process starts after its record is deleted.
    deleted: bool = False
    #: The name of the message that starts the process, if one does.
    started_by: str | None = None
    vars: dict[str, str | None] = field(default_factory=dict)
    vars_refused: bool = False
    #: The steps that a failure's route reaches.
    after_failure: Collection[str] = ()

    def need_record(self, location: Location) -> Registration:
        if self.record:
            return self.record
        if self.record_refused:
            raise Refused
        raise location.refuse(
            "it needs a record, and the process has none. Give the process a `trigger` or a `record`."
        )

    def need_live_record(self, location: Location) -> Registration:
        if self.deleted:
            raise location.refuse(
                "it needs the record to exist, and an `onDelete` process starts when it is gone. Remove it."
            )
        return self.need_record(location)

    def check_var(self, name: str, location: Location) -> None:
        if name not in self.vars and not self.vars_refused:
            location.refuse(
                f"the var {shown(name)} is not declared in the process's `vars`.{location.suggest(name, self.vars)}"
            )

    def check_into(self, name: str, location: Location) -> None:
        """Check the var that gets a message's payload."""
        self.check_var(name, location)
        if self.record and name in members(self.record.model):
            location.refuse_new(
                f"{shown(name)} is also a field of `{self.record.model.__name__}`, so a path that starts with it "
                "would read the field and not the message. Rename the var."
            )

    def vocabulary(self, uses: Collection[str] | None = None) -> Vocabulary:
        """What a step's condition may name. `uses` limits the vars."""
        return Vocabulary(
            model=self.record.model if self.record else None,
            vars=self.vars if uses is None else uses,
            actions=self.actions,
            incomplete=self.record_refused or self.vars_refused,
        )

    def var_names(self, names: list[str] | None, location: Location) -> frozenset[str] | None:
        for index, name in enumerate(names or ()):
            self.check_var(name, location.at(index))
        return None if names is None else frozenset(names)

    @cached_property
    def tasks(self) -> dict[str, Draft]:
        return {name: draft for name, draft in self.drafts.items() if draft.kind == "userTask"}

    @cached_property
    def actions(self) -> Collection[str] | None:
        """The actions that the user tasks offer. None if there is no task; empty if a problem hides them."""
        if any(draft.kind is None for draft in self.drafts.values()):
            return ()
        offers = [self.forms.actions(task) for task in self.tasks.values()]
        if None in offers:
            return ()
        return dict.fromkeys(action for offer in offers for action in offer or ()) if offers else None

    @cached_property
    def written(self) -> frozenset[str]:
        """Every key that appears in the args of any step."""
        return frozenset(key for draft in self.drafts.values() for key in draft.args.written)

    @cached_property
    def doubtful(self) -> bool:
        return any(draft.doubtful for draft in self.drafts.values())
