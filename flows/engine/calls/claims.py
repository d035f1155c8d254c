"""A claim is the right to make one attempt. Every write under it is fenced: it hits nothing once the claim is gone."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection
from dataclasses import dataclass

from django.db.models import Model

from flows.db import borrowing, bulk, clock, transactions
from flows.db.pool import Use
from flows.db.primary import atomic, execute
from flows.engine.settings import Settings
from flows.exceptions import ClaimLost, TimeLimitExceeded
from flows.language.graph import Call, Process
from flows.models import ProcessInstance, Token
from flows.state import Report, TokenData


@dataclass(kw_only=True, slots=True, eq=False)
class Claim:
    instance: ProcessInstance
    process: Process
    token: Token
    call: Call
    record: Model | None
    settings: Settings
    time_limit: float
    #: When the work first fell due, which is its place in the queue.
    was_due: float
    #: It goes through an open breaker: as its probe, or because it has waited long enough.
    is_probe: bool = False
    passes_breaker: bool = False
    #: Under a limit, when the call began, on the database's clock. 0 until then.
    began: float = 0
    #: On a worker, how long it has run since then, without its waits for a connection. 0 during such a wait.
    running_for: Callable[[], float] | None = None
    #: The worker is stopping, so a call that goes through rows should stop at the next.
    should_stop: bool = False
    #: In such a call, the next row has already passed its time limit, on a thread that was abandoned.
    row_timeout: TimeLimitExceeded | None = None


class Stopped(BaseException):
    """A call has stopped early for its limit, or as its worker stops. Its claim is released, and spends no attempt."""


def report(claim: Claim, outcome: Report, *, is_last: bool = False) -> None:
    """End the attempt. The next batch reads the outcome off the token, and writes the history in bulk."""
    token, outcome = claim.token, outcome | {"at": clock.now(never_behind=True)}
    # With its first due time, the token is at the head of the queue: a flow under way goes before a backlog.
    if not transactions.report(token.pk, token.claim, claim.was_due, outcome, is_last=is_last):
        raise lost(claim)


def is_held(claim: Claim) -> bool:
    return Token.objects.filter(pk=claim.token.pk, claim=claim.token.claim).exists()


def has_ended(claim: Claim) -> bool:
    """Whether the claim's instance has ended by now."""
    return ProcessInstance.objects.filter(pk=claim.instance.pk, ended_at__isnull=False).exists()


def save_progress(claim: Claim, data: TokenData) -> bool:
    """Replace the token's `data`, so that a later attempt can go on from here. False if the claim is gone."""
    # A fan-out does this for every message, so it is spared the ORM.
    saving = "UPDATE flows_token SET data = %s WHERE id = %s AND claim = %s"
    with borrowing.used_as(Use.REPORT):
        is_saved = bool(execute(saving, [json.dumps(data), claim.token.pk, claim.token.claim]))
    claim.token.data = data
    return is_saved


def renew(claims: Collection[Claim]) -> None:
    """Extend the leases that are a third gone, all together. A token that is locked is left for the next time."""
    now = clock.now()
    ending = [claim for claim in claims if (claim.token.due or 0) < now + claim.settings.lease * 2 / 3]
    if not ending:
        return
    ids, nonces = [claim.token.pk for claim in ending], [claim.token.claim for claim in ending]
    held = Token.objects.filter(pk__in=bulk.among(ids), claim__in=nonces)
    with atomic():
        renewed = set(held.select_for_update(no_key=True, skip_locked=True).values_list("pk", flat=True))
        # From now, since on SQLite the write lock may have taken long to get.
        due = clock.now() + ending[0].settings.lease
        Token.objects.filter(pk__in=bulk.among(renewed)).update(due=due)
    for claim in ending:
        if claim.token.pk in renewed:
            claim.token.due = due


def lost(claim: Claim) -> ClaimLost:
    return ClaimLost(f"{claim.instance} no longer waits for this attempt at {claim.call.name}, so it was rolled back.")
