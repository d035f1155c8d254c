"""Locks instances together, lets them be moved in memory, and writes them together, all in one transaction.

Whoever waits for locks takes them in the order record, instance, token. A worker's batch may take them in any order,
because it never waits for one.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

from django.db.models import Model, QuerySet

from flows import signals
from flows.db import bulk, claim_queries, schema
from flows.engine.calls.capacity import Capacity
from flows.engine.context import BatchContext
from flows.engine.run import Run
from flows.language.graph import Process
from flows.models import ProcessInstance, Token
from flows.models.definitions import graph_of
from flows.records import saving, snapshots
from flows.records.events import RecordEvent
from flows.registry import Registration, registry

_STATE_COLUMNS = ("state", "activity", "ended_at")
_CONTENT_COLUMNS = (*_STATE_COLUMNS, "definition_id", "vars", "memory")


class Batch(BatchContext):
    def __init__(self, *, in_worker: bool = False, capacity: Capacity | None = None, actor: str = "") -> None:
        super().__init__(in_worker=in_worker, capacity=capacity, actor=actor)
        self.runs: dict[int, Run] = {}
        self._states: dict[int, tuple[str, str]] = {}
        self._loaded: dict[int, dict[str, Any]] = {}
        self._records: set[tuple[str, str]] = set()

    def lock(self, ids: Collection[int], *, with_records: bool, wait: bool = True) -> list[Run]:
        """Lock and load these instances with all their tokens. Without `wait`, those that are locked are left out."""
        if (write := saving.current()) and (shared := {pk: write.runs[pk] for pk in ids if pk in write.runs}):
            # A receiver of a flow's write has come back to the engine. The writer's batch will save these runs.
            self.runs |= shared
            others = [pk for pk in ids if pk not in shared]
            return [*shared.values(), *self.lock(others, with_records=with_records, wait=wait)]
        if not ids:
            return []
        if with_records:
            self._lock_records(ProcessInstance.objects.filter(pk__in=ids).values_list("record_model", "record_key"))
        locked = claim_queries.instances(ids, wait=wait)
        tokens = claim_queries.tokens_of([instance.pk for instance, _digest in locked]) if locked else {}
        runs = [self._add(instance, graph_of(digest), tokens[instance.pk]) for instance, digest in locked]
        return self.attach_records(runs) if with_records else runs

    def take(self, tokens: QuerySet[Token], limit: int) -> list[Run]:
        """Lock the first `limit` of these tokens with their instances, skipping those that are locked already."""
        return self.admit(claim_queries.first_of(tokens, limit))

    def admit(self, picked: Iterable[claim_queries.Locked]) -> list[Run]:
        """Make runs of the locked instances, one for each record. The others are left for the next batch."""
        runs = []
        for token, instance, digest in picked:
            record = instance.record_model, instance.record_key
            if instance.pk not in self.runs and record not in self._records:
                if instance.record_model:
                    self._records.add(record)
                runs.append(self._add(instance, graph_of(digest), [token]))
        if branching := [run for run in runs if run.has_several_tokens]:
            tokens_by_instance = claim_queries.tokens_of([run.instance.pk for run in branching])
            for run in branching:
                run.tokens = tokens_by_instance[run.instance.pk]
                self._note_loaded(run.tokens)
        return runs

    def attach_records(self, runs: list[Run]) -> list[Run]:
        """Give each run its locked record, or None if that is deleted. Omit runs whose record is locked elsewhere.

        A run whose record this code cannot load gets a process with that defect instead.
        """
        models = {run.process.record.model for run in runs if run.process.record}
        unloadable = {model: schema.reason_not_to_load(model) for model in models}
        for run in runs:
            if (source := run.process.record) and (defect := _wrong_model(run, source) or unloadable[source.model]):
                run.process = replace(run.process, record=None, abort_on=None, defect=defect)
        stored = [run for run in runs if run.process.record and not run.memory.get("snapshot")]
        found = self._lock_records((run.instance.record_model, run.instance.record_key) for run in stored)
        free = []
        for run in runs:
            record = run.instance.record_model, run.instance.record_key
            if run.process.record and (snapshot := run.memory.get("snapshot")):
                run.record = snapshots.restore(run.process.record.model, snapshot)
            elif run.process.record:
                if record not in found:
                    continue
                run.record = found[record]
            free.append(run)
        return free

    def save(self) -> list[RecordEvent]:
        """Write everything, and return the events that the writes to users' rows raise."""
        self.rows.flush()
        moved, with_new_contents = [], []
        old_tokens: list[Token] = []
        new_tokens: list[Token] = []
        for pk, run in self.runs.items():
            if run.batch is not self:
                continue
            if not run.tokens and "turn" in run.memory:
                run.remember({"turn": None})
                self.lines.leaving.append(pk)
            run.derive_state()
            if run.contents_changed:
                with_new_contents.append(run.instance)
            elif (run.instance.state, run.instance.activity) != self._states[pk]:
                moved.append(run.instance)
            for token in run.tokens:
                (old_tokens if token.pk else new_tokens).append(token)
        columns, writes = bulk.columns_of(Token), bulk.Writes()
        if "slots" in vars(self):
            self.slots.write(writes, self.claims, set(self.dropped))
            if self.slots.has_asked and not self.in_worker:
                signals.work_due.send(Token, at=self.now)
        writes.delete(Token, self.dropped)
        changed = {c for t in old_tokens for c, was in self._loaded[t.pk].items() if t.__dict__.get(c) != was}
        writes.update(Token, tuple(column for column in columns if column in changed), old_tokens)
        for token, pk in zip(
            new_tokens, bulk.insert(Token, [bulk.values_of(t, columns) for t in new_tokens]), strict=True
        ):
            token.pk = pk
        writes.update(ProcessInstance, _STATE_COLUMNS, moved)
        writes.update(ProcessInstance, _CONTENT_COLUMNS, with_new_contents)
        self.inbox.write(writes)
        self.pending.write(writes)
        if "lines" in vars(self):
            self.lines.write()
        if "admission" in vars(self):
            self.admission.save()
        if not self.in_worker:
            dues = [token.due for token in old_tokens + new_tokens if token.due is not None]
            if dues:
                signals.work_due.send(Token, at=min(dues))
        return self.record_events

    def release(self) -> None:
        """Drop the runs so that they are freed at once. They point back at the batch, which makes a cycle."""
        self.runs = {}

    def _add(self, instance: ProcessInstance, process: Process, tokens: list[Token]) -> Run:
        self._states[instance.pk] = instance.state, instance.activity
        self._note_loaded(tokens)
        if process.receives_events:
            self.inbox.expect_events(instance.pk)
        run = self.runs[instance.pk] = Run(self, instance, process, tokens)
        return run

    def _note_loaded(self, tokens: list[Token]) -> None:
        """Copy the tokens' loaded values, so that `save` writes only the columns that change."""
        for token in tokens:
            self._loaded[token.pk] = token.__dict__.copy()
            if token.allowance:
                self.slots.watch(token, self._loaded[token.pk])
            if token.awaits:
                self.inbox.expect_message(token)

    def _lock_records(self, records: Iterable[tuple[str, str]]) -> dict[tuple[str, str], Model | None]:
        """Lock records by model label and key. Models go in sorted order, to avoid deadlocks."""
        keys: dict[str, list[str]] = defaultdict(list)
        for label, key in records:
            keys[label].append(key)
        return {
            (label, key): row
            for label in sorted(keys.keys() & registry.models.keys())
            for key, row in self.rows.lock(registry.models[label].model, keys[label]).items()
        }


def _wrong_model(run: Run, source: Registration) -> str | None:
    """Why the instance's record is not a row of the model that its definition names, if it is not."""
    label = run.instance.record_model
    if label == source.label:
        return None
    return f"The instance runs over {label or 'no record'}, and its definition over {source.label}."
