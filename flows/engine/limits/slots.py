"""Follows the slots of a batch's tokens, and writes what their calls use of an allowance.

A call counts against the rate from its claim until one period after the partner has seen it. That moment is not known
at the claim, so the usage is first written with the latest possible end, and later brought forward.
"""

from __future__ import annotations

from collections.abc import Collection
from functools import cached_property
from typing import Any

from flows.db import bulk, clock, limit_queries
from flows.engine.calls.claims import Claim
from flows.engine.calls.retries import LONGEST_SNOOZE, Failure
from flows.engine.limits import rules
from flows.models import Recount, Token, Usage
from flows.state import IN_ATTEMPT, TokenState

#: The longest that a request is taken to be on its way to the partner.
LONGEST_DELIVERY = 0.25


def usage_of(claim: Claim, now: float) -> dict[str, Any]:
    allowance = claim.token.allowance
    seen_by = now + (LONGEST_DELIVERY if claim.call.is_external else claim.settings.lease + claim.time_limit)
    return _usage(Usage.Kind.CALL, allowance, seen_by + rules.per(allowance), claim.token.claim)


class Slots:
    def __init__(self, now: float) -> None:
        self._now = now
        #: The tokens that were loaded with a slot, each with its values then.
        self._loaded: list[tuple[Token, dict[str, Any]]] = []
        self._holds: dict[str, float] = {}
        #: The allowances that tokens have begun to wait for.
        self.awaited: set[str] = set()
        #: The claims that were given up before their calls began.
        self.unused: set[str] = set()
        #: Whether `write` has asked for a recount.
        self.has_asked = False

    def watch(self, token: Token, loaded: dict[str, Any]) -> None:
        if token.state == TokenState.LIMITED:
            return
        self._loaded.append((token, loaded))
        report = token.report or {}
        if "failure" in report and (seconds := Failure.restore(report["failure"]).retry_after):
            until = report["at"] + min(seconds, LONGEST_SNOOZE)
            self._holds[token.allowance] = max(until, self._holds.get(token.allowance, 0))

    def is_held_back(self, allowance: str) -> bool:
        """Whether a `RetryAfter` holds it, which may have come since a token got its slot."""
        return self._holds.get(allowance, 0) > self._now or allowance in self._held_back

    @cached_property
    def _held_back(self) -> set[str]:
        return limit_queries.held_back(self._now)

    def write(self, writes: bulk.Writes, claims: Collection[Claim], dropped: Collection[int]) -> None:
        """Call it before the tokens are written."""
        usage = [_usage(Usage.Kind.HOLD, allowance, until) for allowance, until in self._holds.items()]
        # Not the batch's own time, since no call can begin before it has ended.
        usage += [usage_of(c, clock.now()) for c in claims if c.token.allowance and rules.per(c.token.allowance)]
        changed, ends = set(self.awaited), {}
        for token, was in self._loaded:
            allowance, is_dropped = was["allowance"], token.pk in dropped
            is_put_off = token.blocked_since or "leftSince" in token.data
            if token.state == TokenState.REPORTED or (is_put_off and token.state != TokenState.RUNNING):
                # It waits for a locked record or for other code, and the others need not wait with it.
                token.allowance = ""
            if not is_dropped and (token.allowance, token.state) == (allowance, was["state"]):
                continue
            changed.add(allowance)
            if was["state"] not in IN_ATTEMPT:
                continue
            claim, runs_until = was["data"]["slot"]
            if is_dropped and token.state == TokenState.RUNNING and token.visit == was["visit"]:
                # It was cancelled, and its call goes on. An external worker has until its lock ends.
                ended = was["due"] if was["topic"] else runs_until
                usage.append(_usage(Usage.Kind.ORPHAN, allowance, ended, claim))
            else:
                ended = was["report"]["at"] if was["report"] else self._now
            if per := rules.per(allowance):
                ends[claim] = 0.0 if claim in self.unused else ended + per
        limit_queries.end_usage(ends)
        writes.insert(Usage, usage)
        writes.insert(Recount, [{"allowance": allowance, "due": self._now} for allowance in sorted(changed)])
        self.has_asked = bool(changed)


def _usage(kind: Usage.Kind, allowance: str, until: float, claim: str = "") -> dict[str, Any]:
    return {"kind": kind.value, "allowance": allowance, "until": until, "claim": claim}
