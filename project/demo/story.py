"""A record, and what should become of it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from django.core.exceptions import ObjectDoesNotExist
from django.db.models import Model

from flows.models import HistoryEntry, ProcessInstance


@dataclass(kw_only=True)
class Story:
    title: str
    record: Model
    #: The record's status, and the instance's activity, when the story is over.
    status: str
    activity: str = "completed"
    #: What else must then be true, by its description.
    facts: dict[str, Callable[["Story"], bool]] = field(default_factory=dict)
    #: What the story's people do, or what they notice, each time the demo looks.
    play: Callable[["Story"], None] = lambda story: None
    failures: list[HistoryEntry] = field(default_factory=list, init=False)
    unmet: list[str] = field(default_factory=list, init=False)

    @cached_property
    def instance(self) -> ProcessInstance:
        return ProcessInstance.objects.for_record(self.record).get()

    def look(self) -> None:
        self.play(self)
        # The instance is read first, so that once it has ended, everything read after it is final.
        self.instance.refresh_from_db()
        # You may delete a record in the admin, which cancels its flow.
        with suppress(ObjectDoesNotExist):
            self.record.refresh_from_db()
        self.failures = list(self.instance.history.filter(kind=HistoryEntry.Kind.FAILED))
        met = {
            f"its status is {self.status} (it is {self.record.status})": self.record.status == self.status,
            f"its flow is {self.activity} (it is {self.instance.activity})": self.instance.activity == self.activity,
            **{description: holds(self) for description, holds in self.facts.items()},
        }
        self.unmet = [description for description, holds in met.items() if not holds]

    @property
    def is_over(self) -> bool:
        return not self.unmet or self.instance.state != ProcessInstance.State.RUNNING
