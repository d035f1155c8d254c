"""A worker's second move: one claimed call is made, and reported under its claim."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from django.db import Error as DatabaseError

from flows.db import write_lock
from flows.db.primary import connection
from flows.db.transactions import Relay
from flows.engine import variables
from flows.engine.advance import release
from flows.engine.attempts import delegates
from flows.engine.calls import breakers, claims, failures
from flows.engine.calls.claims import Claim
from flows.engine.calls.retries import Failure, FailureKind, Next
from flows.engine.events import delivery
from flows.engine.steps import reports
from flows.exceptions import ClaimLost
from flows.language.graph import Call, DelegateCall
from flows.models import ProcessInstance
from flows.registry import registry
from flows.state import Report

logger = logging.getLogger("flows")

#: By kind of step, what makes a call that is not a delegate's. `flows.notify` adds mail.
senders: dict[type[Call], Callable[[Claim, Any], Report]] = {}
#: Run before each call. `flows.testing` puts a step's planned failures here.
test_hooks: list[Callable[[Claim], None]] = []


def attempt(claim: Claim, relay: Relay, following: Claim | None = None) -> None:
    """If another claim is `following`, the relay may be left holding an open transaction for it."""
    name = claim.call.failure.breaker
    breaker = breakers.look_up(name) if name else None
    if breaker and breaker.is_open and not claim.passes_breaker:
        release([claim])
        return
    mends_breaker = breaker is not None and breaker.failures > 0
    is_followed = following is not None and not mends_breaker and _can_take_over(following, claim.time_limit)
    failure = _Attempt(claim, relay, is_followed).make()
    if name and failure:
        breakers.record_failure(name, failure, claim.instance.pk)
    elif name and mends_breaker:
        breakers.record_success(name, went_through_open=claim.passes_breaker)


def _is_atomic(call: Call) -> bool:
    return type(call) is DelegateCall and registry.delegates[call.delegate].atomic


def _can_take_over(claim: Claim, time_limit: float) -> bool:
    """A breaker is looked up first, and that must not be part of the delegate's transaction."""
    return claim.time_limit == time_limit and not claim.call.failure.breaker and _is_atomic(claim.call)


class _Attempt:
    def __init__(self, claim: Claim, relay: Relay, is_followed: bool) -> None:
        self.claim, self.relay, self.is_followed = claim, relay, is_followed
        self.began = time.monotonic()
        #: The delegate's own copy, which may hold secrets that were never stored.
        self.vars: dict[str, Any] = {}

    def make(self) -> Failure | None:
        try:
            if _is_atomic(self.claim.call):
                self._in_transaction()
            else:
                self._send(self._call(delivery.Calling(self.claim, is_atomic=False)))
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            # Out here, since a foreign key fails only at the commit.
            return self._report_failure(error)
        return None

    def _in_transaction(self) -> None:
        claim, relay, calling = self.claim, self.relay, delivery.Calling(self.claim, is_atomic=True)
        with relay.turn(claim.time_limit):
            report = self._call(calling)
            if not calling.aborts:
                claims.report(relay.database, claim, report, then=relay.plan_ending(is_followed=self.is_followed))
                return
            # The report locks the token, and the instance comes before that in the order of locks.
            list(ProcessInstance.objects.filter(pk=claim.instance.pk).select_for_update(no_key=True))
            claims.report(relay.database, claim, report)
            calling.carry_out_aborts()

    def _call(self, calling: delivery.Calling) -> Report:
        """Returns the report."""
        claim, call = self.claim, self.claim.call
        for hook in test_hooks:
            hook(claim)
        if type(call) is DelegateCall:
            step = delegates.step_for(claim, call)
            self.vars = step.vars
            with nullcontext() if calling.is_atomic else write_lock.released(), calling:
                outcome = delegates.run(claim, call, registry.delegates[call.delegate], step)
        else:
            outcome = senders[type(call)](claim, call)
        return outcome | {"duration": time.monotonic() - self.began}

    def _send(self, report: Report) -> None:
        database = self.relay.database
        try:
            claims.report(database, self.claim, report)
        except DatabaseError as error:
            if database.in_atomic_block or not _cut_off(error):
                raise
            # The connection died while it idled through the call, whose outcome still holds.
            claims.report(database, self.claim, report)

    def _report_failure(self, error: BaseException) -> Failure | None:
        claim, duration = self.claim, time.monotonic() - self.began
        secrets = variables.secrets(claim.process, claim.instance.vars, self.vars)
        failure = failures.describe(error, secrets)
        if _cut_off(error):
            failure = replace(failure, kind=FailureKind.CONFLICT)
        # A traceback is slow to format, and only an incident keeps one.
        verdict = reports.judge(claim.token, claim.call, failure, claim.settings, is_probe=claim.is_probe)
        if verdict not in (Next.RERUN, Next.RETRY):
            failure = replace(failure, traceback=failures.traceback_of(error, secrets))
        try:
            self._send(reports.failed(failure, duration, is_probe=claim.is_probe))
        except ClaimLost:
            # It was cancelled or taken over; or it did commit, and then one of its commit callbacks failed.
            level = logging.WARNING if isinstance(error, ClaimLost) else logging.ERROR
            text = "%s has moved on from %s, so this failure is in no history: %s"
            logger.log(level, text, claim.instance, claim.call.name, failure.message)
            return replace(failure, kind=FailureKind.PERMANENT)
        return failure


def _cut_off(error: BaseException) -> bool:
    """Whether our own database went away under the attempt, which is no failure of the step's."""
    database = connection()
    if not isinstance(error, DatabaseError):
        return False
    if database.connection is not None and not database.in_atomic_block and not database.is_usable():
        database.close()
    return database.connection is None
