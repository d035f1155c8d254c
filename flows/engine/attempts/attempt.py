"""Makes one claimed call, and reports how it ended."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from contextvars import Context
from dataclasses import replace
from typing import Any

from django.core.exceptions import ObjectDoesNotExist
from django.db import Error as DatabaseError

import errorcodes
from flows.db import borrowing, clock, transactions
from flows.db.pool import Use
from flows.db.primary import connection
from flows.engine import variables
from flows.engine.advance import release
from flows.engine.attempts import delegates, outdated
from flows.engine.attempts.step import Step
from flows.engine.calls import breakers, claims, failures, timeouts
from flows.engine.calls.capacity import callee_of
from flows.engine.calls.claims import Claim
from flows.engine.calls.current import CurrentCall, running
from flows.engine.calls.retries import CALLS_AGAIN, Failure, FailureKind
from flows.engine.events import delivery
from flows.engine.limits import underway
from flows.engine.steps import reports
from flows.exceptions import ClaimLost, InvalidInput, MissingRow, TimeLimitExceeded
from flows.language.graph import Call
from flows.models import HistoryEntry, ProcessInstance
from flows.registry import registry
from flows.state import Report

logger = logging.getLogger("flows")

#: By kind of step, what makes a call that is not a delegate's. It sets its own time limits. `flows.notify` adds mail.
senders: dict[type[Call], Callable[[Claim, Any], Report]] = {}
#: Run before each call. `flows.testing` puts a step's planned failures here.
test_hooks: list[Callable[[Claim], None]] = []

_REPORT_TRIES = 5
_NO_LIMIT = float("inf")
#: What a call may meet as it stores its result, once its flow is aborted or its record deleted.
_CAUSED_BY_ABORTS = (ClaimLost, MissingRow, ObjectDoesNotExist, DatabaseError)


def attempt(claim: Claim) -> None:
    """The call starts with no language, time zone or other context variable set, and leaves none behind."""
    name = claim.call.failure.breaker
    breaker = breakers.look_up(name) if name else None
    if breaker and breaker.is_open and not claim.passes_breaker:
        release([claim])
    else:
        _Attempt(claim, mends_breaker=breaker is not None and breaker.failures > 0).make()


class _Attempt:
    def __init__(self, claim: Claim, *, mends_breaker: bool) -> None:
        self.claim, self.mends_breaker = claim, mends_breaker
        self.delegate = registry.delegates.get(callee_of(claim.call))
        self.began = time.monotonic()
        #: The delegate's own copy, which may hold secrets that were never stored.
        self.vars: dict[str, Any] | None = None
        self.has_returned = self.has_reported = False

    def make(self) -> None:
        try:
            with borrowing.used_as(Use.OPEN_ENDED):
                Context().run(self._call_and_report)
        except (KeyboardInterrupt, timeouts.Abandoned):
            raise
        except claims.Stopped:
            release([self.claim])
        except BaseException as error:
            # Out here, since a foreign key fails only at the commit.
            self._fail(error)
        else:
            if self.mends_breaker and (name := self.claim.call.failure.breaker):
                breakers.record_success(name, went_through_open=self.claim.passes_breaker)

    def _after_time_limit(self, error: TimeLimitExceeded) -> None:
        """Runs on a new thread. A call that goes through rows fails only the row, and goes on with the next."""
        if self.claim.call.is_limited_by_row:
            self.claim.row_timeout = error
            self.make()
        else:
            self._fail(error)

    def _call_and_report(self) -> None:
        claim = self.claim
        here = CurrentCall(claim, is_atomic=bool(self.delegate and self.delegate.atomic))
        if not here.is_atomic:
            report = self._call(here)
            # The call may have kept a connection, and changed its session.
            borrowing.end_call()
            self._send(report)
            return
        with ExitStack() as after_call, transactions.bounded_atomic(claim.time_limit):
            report = self._call(here)
            if here.aborts:
                # The report locks the token, and the instance comes before that in the order of locks.
                list(ProcessInstance.objects.filter(pk=claim.instance.pk).select_for_update(no_key=True))
            self._send(report, is_last=not here.aborts)
            self.has_reported = True
            for write, abort in here.aborts:
                if not write.is_rolled_back:
                    delivery.abort({claim.instance.pk: abort})
            if connection().run_on_commit:
                # The user's commit callbacks run next, and may hang as a call may.
                after_call.enter_context(timeouts.time_limit(claim.time_limit, self._after_time_limit))

    def _call(self, here: CurrentCall) -> Report:
        claim = self.claim
        step = delegates.step_for(claim)
        self.vars = step.vars
        seconds = claim.time_limit if self.delegate else _NO_LIMIT
        with timeouts.time_limit(seconds, self._after_time_limit):
            outcome = self._in_contexts(step, here, claim.settings.call_contexts)
        return outcome | {"duration": time.monotonic() - self.began}

    def _in_contexts(self, step: Step[Any], here: CurrentCall, contexts: tuple[Callable[..., Any], ...]) -> Report:
        """Make the call inside FLOWS["CALL_CONTEXT"]. A context sees the call's error, and cannot swallow it."""
        if not contexts:
            return self._perform(step, here)
        with contexts[0](step):
            try:
                return self._in_contexts(step, here, contexts[1:])
            except BaseException as error:
                swallowed = error
                raise
        raise swallowed

    def _perform(self, step: Step[Any], here: CurrentCall) -> Report:
        if self.claim.token.allowance:
            watch = timeouts.current_watch()
            self.claim.began, self.claim.running_for = clock.now(), watch.stopwatch() if watch else None
        for hook in test_hooks:
            hook(self.claim)
        if self.delegate is None:
            report = senders[type(self.claim.call)](self.claim, self.claim.call)
            self.has_returned = True
            return report
        with running(here, step.record):
            delegates.run(self.claim, self.delegate, step)
        self.has_returned = True
        return {"vars": changed} if (changed := delegates.changed_vars(self.claim, step.vars)) else {}

    def _send(self, report: Report, *, is_last: bool = False) -> None:
        """Store the report. Unless it is part of a transaction, it is tried again if the connection fails."""
        is_alone = not transactions.has_begun()
        for tries_left in reversed(range(_REPORT_TRIES)):
            try:
                return claims.report(self.claim, report, is_last=is_last)
            except DatabaseError as error:
                can_retry = transactions.was_cut_off(error) or errorcodes.is_conflict(error)
                if not is_alone or not can_retry or not tries_left:
                    raise

    def _fail(self, error: BaseException) -> None:
        claim, duration = self.claim, time.monotonic() - self.began
        secrets = variables.secrets(claim.process, claim.instance.vars, delegates.visible_vars(claim), self.vars or {})
        failure = failures.describe(error, secrets)
        if transactions.was_cut_off(error):
            failure = replace(failure, kind=FailureKind.CONFLICT)
        borrowing.end_call()
        if outdated.give_back(claim, error):
            return
        # A traceback is slow to format, and only an incident keeps one.
        verdict = reports.judge(
            claim.instance, claim.token, claim.call, failure, claim.settings, is_probe=claim.is_probe
        )
        if verdict not in CALLS_AGAIN:
            failure = replace(failure, traceback=failures.traceback_of(error, secrets))
        try:
            self._send(reports.failed(failure, duration, is_probe=claim.is_probe) | self._doubts(error))
        except ClaimLost:
            underway.end_orphan(claim)
            if not self.has_reported and claims.has_ended(claim):
                is_refused = self.has_returned and isinstance(error, ClaimLost)
                self._note_late(None if is_refused else failure, duration)
                return
            # It was taken over; or it did commit, and then one of its commit callbacks failed.
            level = logging.WARNING if isinstance(error, ClaimLost) else logging.ERROR
            text = "%s has moved on from %s, so this failure is in no history: %s"
            logger.log(level, text, claim.instance, claim.call.name, failure.message)
            return
        if name := claim.call.failure.breaker:
            breakers.record_failure(name, failure, claim.instance, is_probe=claim.is_probe)

    def _doubts(self, error: BaseException) -> Report:
        """What an undo must know of a failed attempt that may have done its work."""
        is_unknown = self.has_returned or isinstance(error, TimeLimitExceeded)
        if not self.claim.call.failure.undo or not (is_unknown or isinstance(error, _CAUSED_BY_ABORTS)):
            return {}
        left = {}
        with suppress(InvalidInput):
            # A copy, since a thread that has passed its time limit may still be running.
            left = {} if self.vars is None else delegates.changed_vars(self.claim, dict(self.vars))
        return {"left": left, "unknown": is_unknown}

    def _note_late(self, failure: Failure | None, duration: float) -> None:
        """Write the history's entry for a call whose instance has ended, and so will read no report."""
        message = "It ended after the instance had."
        if self.delegate and self.delegate.atomic:
            message += " Its database writes were rolled back."
        HistoryEntry.objects.create(
            instance_id=self.claim.instance.pk,
            at=clock.moment(),
            kind=HistoryEntry.Kind.FAILED if failure else HistoryEntry.Kind.SUCCEEDED,
            step=self.claim.call.name,
            attempt=self.claim.token.attempts + 1,
            duration=duration,
            code=failure.code if failure else None,
            message=f"{message} {failure.message}" if failure else message,
        )
