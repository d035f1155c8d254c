"""Ending an instance early: by hand, by its `abortOn`, or because its record is gone."""

from __future__ import annotations

from django.db.models import Model

from flows.engine.run import Run
from flows.engine.steps import reports
from flows.language.graph import Process, Route
from flows.models.history import Kind
from flows.models.incidents import Resolution
from flows.models.instances import State
from flows.records.rows import Rows
from flows.records.statuses import Status

RECORD_DELETED = "The record was deleted."


def cancel(run: Run, reason: str, *, actor: str = "", then: Route = None) -> None:
    """Remove every token, close their tasks and incidents, and end the instance. `then` is a step to run afterwards."""
    for token in run.tokens:
        if token.report:
            # The call was made, so it belongs in the history, and among what there is to undo.
            kind = Kind.FAILED if "failure" in token.report else Kind.SUCCEEDED
            run.note(kind, token.step, **reports.record_attempt(run, token, token.report))
        if "undoes" in token.data and (not token.report or "failure" in token.report):
            run.remember({"undo": [*run.memory.get("undo", ()), token.data["undoes"]]})
        run.close_visit(token, Resolution.CANCELLED)
        run.drop(token)
    run.note(Kind.CANCELLED, message=reason, actor=actor, target=then or "")
    if run.instance.is_live:
        run.end(State.CANCELLED)
    if then:
        run.spawn(then)


def abort_if_due(run: Run) -> bool:
    """Cancel the instance if its record is gone, or has a status that aborts it."""
    registration, abort_on = run.process.record, run.process.abort_on
    if registration is None:
        return False
    if run.record is None or (registration.is_deleted(run.record) and "snapshot" not in run.memory):
        cancel(run, RECORD_DELETED)
        return True
    if abort_on is None or not run.instance.is_live:
        return False
    if reason := reason_to_abort(run.process, run.batch.rows, run.record):
        cancel(run, reason, then=abort_on.then)
    return reason is not None


def reason_to_abort(process: Process, rows: Rows, record: Model) -> str | None:
    """Return the history's message if the record's status is in the process's `abortOn`, or else None."""
    if process.record is None or process.abort_on is None:
        return None
    status = Status.of(rows, process.record, record)
    return f"The record's status became {status}." if status.among(process.abort_on.statuses) else None
