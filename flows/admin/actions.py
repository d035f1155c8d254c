"""The admin's labels and messages for each of the operator's actions."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from django.utils.translation import gettext_lazy as _
from django.utils.translation import ngettext_lazy

from flows.admin.base import Viewer
from flows.admin.lists import Listing
from flows.operations import actions

if TYPE_CHECKING:
    from django.utils.functional import _StrOrPromise as Text


@dataclass(frozen=True, kw_only=True)
class Action:
    does: actions.Action
    title: Text
    #: `question` and `outcome` are formatted with `count`, which chooses the plural, and `number`, which is shown.
    question: Text
    outcome: Text
    effect: Text
    is_drastic: bool = False

    @property
    def key(self) -> str:
        return self.does.name


_ACTIONS = (
    Action(
        does=actions.RETRY,
        title=_("Retry now"),
        question=ngettext_lazy("Retry %(number)s step?", "Retry %(number)s steps?", "count"),
        outcome=ngettext_lazy("Queued %(number)s retry.", "Queued %(number)s retries.", "count"),
        effect=_("Each is queued for a worker, under the same idempotency key. A stalled step gets its attempts anew."),
    ),
    Action(
        does=actions.SKIP,
        title=_("Skip the step"),
        question=ngettext_lazy("Skip %(number)s step?", "Skip %(number)s steps?", "count"),
        outcome=ngettext_lazy(
            "Skipped %(number)s step, and queued what follows.",
            "Skipped %(number)s steps, and queued what follows.",
            "count",
        ),
        effect=_("Its work is not done, and the process goes on as if it had been. This cannot be undone."),
        is_drastic=True,
    ),
    Action(
        does=actions.ROUTE,
        title=_("Take the error route"),
        question=ngettext_lazy(
            "Send %(number)s step down its error route?", "Send %(number)s steps down their error routes?", "count"
        ),
        outcome=ngettext_lazy("Queued %(number)s error route.", "Queued %(number)s error routes.", "count"),
        effect=_("The step gives up now and follows its onError. A step that has none is left alone."),
        is_drastic=True,
    ),
    Action(
        does=actions.RERUN,
        title=_("Run again"),
        question=ngettext_lazy(
            "Run %(number)s instance again from its failed step?",
            "Run %(number)s instances again from their failed steps?",
            "count",
        ),
        outcome=ngettext_lazy(
            "Queued %(number)s instance to run again.", "Queued %(number)s instances to run again.", "count"
        ),
        effect=_(
            "Only an instance that ended on an error route runs again. "
            "One that has compensated, or needs an erased secret, is left alone."
        ),
    ),
    Action(
        does=actions.CANCEL,
        title=_("Cancel instance"),
        question=ngettext_lazy("Cancel %(number)s instance?", "Cancel %(number)s instances?", "count"),
        outcome=ngettext_lazy("Cancelled %(number)s instance.", "Cancelled %(number)s instances.", "count"),
        effect=_("Its tasks, timers, retries and incidents end with it. The record stays. A cancel is final."),
        is_drastic=True,
    ),
)
ACTIONS = {action.key: action for action in _ACTIONS}
#: The outcome of a cancel that undoes.
UNDOING = ngettext_lazy(
    "Cancelled %(number)s instance, and queued its undos.",
    "Cancelled %(number)s instances, and queued their undos.",
    "count",
)


def allowed(viewer: Viewer, candidates: Iterable[actions.Action]) -> list[Action]:
    return [ACTIONS[action.name] for action in candidates if viewer.may(action.permission)]


def buttons(viewer: Viewer, listing: Listing, pk: int, applicable: Collection[actions.Action]) -> list[dict[str, Any]]:
    """Build one row's buttons: a link to the confirmation of each applicable action that the user may take."""
    return [
        {"action": action, "url": viewer.errand("act", list=listing.key, action=action.key, id=pk)}
        for action in allowed(viewer, listing.actions)
        if action.does in applicable
    ]
