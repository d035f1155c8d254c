"""A worker's second move: one claimed call is made, and reported under its claim."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from django.db import Error as DatabaseError

from flows.engine import breakers, claims, delegates, failures, fanout, limits, listening, mail, turns, variables
from flows.engine.claims import Claim
from flows.engine.retries import Failure, Nature, Next
from flows.engine.steps import reports
from flows.exceptions import ClaimLost
from flows.language.graph import DelegateCall, Notify
from flows.models import ProcessInstance
from flows.models.base import connection
from flows.registry import registry

logger = logging.getLogger("flows")

#: Run before each call. `flows.testing` puts a step's planned failures here.
rehearsals: list[Callable[[Claim], None]] = []


def attempt(claim: Claim) -> None:
    name = claim.call.failure.breaker
    breaker = breakers.look_up(name) if name else None
    if breaker and breaker.is_open and not claim.passes_breaker:
        claims.give_back([claim])
        return
    failure = _Attempt(claim).make()
    if name and failure:
        breakers.record_failure(name, failure, claim.instance.pk)
    elif name and breaker and breaker.failures:
        breakers.record_success(name, went_through_open=claim.passes_breaker)


class _Attempt:
    def __init__(self, claim: Claim) -> None:
        self.claim = claim
        self.began = time.monotonic()
        #: The delegate's own copy, which may hold secrets that were never stored.
        self.vars: dict[str, Any] = {}

    def make(self) -> Failure | None:
        claim, call = self.claim, self.claim.call
        try:
            for rehearsal in rehearsals:
                rehearsal(claim)
            if isinstance(call, DelegateCall):
                self._call_delegate(call)
            else:
                assert isinstance(call, Notify)
                self._report(fanout.send(claim, call) if call.for_each else mail.send(claim, call))
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            # Out here, since a foreign key fails only at the commit.
            return self._report_failure(error)
        return None

    def _call_delegate(self, call: DelegateCall) -> None:
        claim, delegate = self.claim, registry.delegates[call.delegate]
        step = delegates.step_for(claim, call)
        self.vars = step.vars
        if not delegate.atomic:
            with turns.out_of_turn(), listening.call(claim, is_atomic=False):
                outcome = delegates.run(claim, call, delegate, step)
            self._report(outcome)
            return
        with limits.bounded_atomic(claim.time_limit):
            with listening.call(claim, is_atomic=True) as calling:
                outcome = delegates.run(claim, call, delegate, step)
            if calling.aborts:
                # The report locks the token, and the instance comes before that in the order of locks.
                list(ProcessInstance.objects.filter(pk=claim.instance.pk).select_for_update(no_key=True))
            self._report(outcome)
            calling.carry_out_aborts()

    def _report(self, outcome: dict[str, Any]) -> None:
        self._send(outcome | {"duration": time.monotonic() - self.began})

    def _send(self, report: dict[str, Any]) -> None:
        try:
            claims.report(self.claim, report)
        except DatabaseError as error:
            if connection().in_atomic_block or not _cut_off(error):
                raise
            # The connection died while it idled through the call, whose outcome still holds.
            claims.report(self.claim, report)

    def _report_failure(self, error: BaseException) -> Failure | None:
        claim, duration = self.claim, time.monotonic() - self.began
        secrets = variables.secrets(claim.process, claim.instance.vars, self.vars)
        failure = failures.describe(error, secrets)
        if _cut_off(error):
            failure = replace(failure, nature=Nature.CONFLICT)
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
            return replace(failure, nature=Nature.PERMANENT)
        return failure


def _cut_off(error: BaseException) -> bool:
    """Whether our own database went away under the attempt, which is no failure of the step's."""
    database = connection()
    if not isinstance(error, DatabaseError):
        return False
    if database.connection is not None and not database.in_atomic_block and not database.is_usable():
        database.close()
    return database.connection is None
