"""A claim is the right to make one attempt. Every write under it is fenced: it hits nothing once the claim is gone."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass

from django.db import DatabaseError
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import Model, QuerySet

from flows.db import clock, direct
from flows.db.primary import execute
from flows.db.routines import REPORT, is_claim_lost
from flows.engine.settings import Settings
from flows.exceptions import ClaimLost
from flows.language.graph import Call, Process
from flows.models import ProcessInstance, Token
from flows.state import REPORT_SQL, Report, TokenData


@dataclass(kw_only=True, slots=True)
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


def report(database: BaseDatabaseWrapper, claim: Claim, outcome: Report, *, then: str = "") -> None:
    """End the attempt. The next advance reads the outcome off the token, and writes the history in bulk.

    `then` is a `Relay`'s ending, to send in the same trip.
    """
    now = clock.now()
    values = now, json.dumps(outcome | {"at": now}), claim.token.pk, claim.token.claim
    if then or (direct.is_idle(database) and not database.in_atomic_block):
        try:
            direct.call(database, REPORT.name, *values, then=then)
        except DatabaseError as error:
            if is_claim_lost(error):
                raise lost(claim) from None
            raise
    elif not execute(REPORT_SQL, values):
        raise lost(claim)


def is_held(claim: Claim) -> bool:
    return _held([claim]).exists()


def renew(claim: Claim, data: TokenData | None = None) -> bool:
    """Extend the lease, and replace the token's `data` if that is given. False if the claim is gone."""
    due = clock.now() + claim.settings.lease_for(claim.time_limit)
    # A fan-out does this for every message, so it is spared the ORM.
    renewal = "UPDATE flows_token SET due = %s, data = coalesce(%s, data) WHERE id = %s AND claim = %s"
    return bool(execute(renewal, [due, None if data is None else json.dumps(data), claim.token.pk, claim.token.claim]))


def _held(claims: Sequence[Claim]) -> QuerySet[Token]:
    tokens = [claim.token for claim in claims]
    return Token.objects.filter(pk__in=[token.pk for token in tokens], claim__in=[token.claim for token in tokens])


def lost(claim: Claim) -> ClaimLost:
    return ClaimLost(f"{claim.instance} no longer waits for this attempt at {claim.call.name}, so it was undone.")
