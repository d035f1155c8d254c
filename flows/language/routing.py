"""Resolves every route, finds the branch that each step lies in, and refuses graphs that cannot work."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from flows.language.graph import Edge, Outlet
from flows.language.outline import Draft, Exit
from flows.language.problems import listed, shown

#: A fork's name and the first step of one of its branches; None for the main flow.
Lane = tuple[str, str] | None


@dataclass
class Router:
    drafts: dict[str, Draft]
    #: The `then` of `abortOn`.
    cleanup: str | None
    #: Whether a problem has hidden a route, so that it is not known which steps can be reached.
    doubtful: bool
    lanes: dict[str, Lane] = field(default_factory=dict)
    #: Steps whose lane is known, and whose own routes are not yet.
    pending: deque[Draft] = field(default_factory=deque)
    #: Branches to trace after the flow around them, so that a clash between the two is reported on the branch.
    branches: deque[tuple[Draft, Exit]] = field(default_factory=deque)

    def resolve(self) -> None:
        """Fills in each draft's `edges` and `fork`."""
        self.doubtful |= any(draft.doubtful for draft in self.drafts.values())
        self._following = dict(pairwise(self.drafts))
        first = next(iter(self.drafts.values()))
        if first.name == self.cleanup:
            first.location.refuse(
                "it is the `then` of `abortOn`, so the flow cannot start with it. Move it to the end."
            )
            self.doubtful = True
        self._claim(first, None)
        while self.pending or self.branches:
            if self.pending:
                self._trace(self.pending.popleft())
            else:
                fork, branch = self.branches.popleft()
                self._follow(fork, branch, (fork.name, branch.target))
        for draft in self.drafts.values():
            if draft.name not in self.lanes:
                self._unreached(draft)
        self._refuse_idle_cycles()

    def after_failure(self) -> set[str]:
        """The steps that an `onError` or `catch` route leads to, however far on."""
        if self.doubtful:
            return set(self.drafts)
        edges = [edge for draft in self.drafts.values() for edge in draft.edges if edge.outlet in ("onError", "catch")]
        reached: set[str] = set()
        while edges:
            if (target := edges.pop().target) and target not in reached:
                reached.add(target)
                edges.extend(self.drafts[target].edges)
        return reached

    def _claim(self, draft: Draft, lane: Lane) -> None:
        self.lanes[draft.name] = lane
        draft.fork = lane[0] if lane else None
        self.pending.append(draft)

    def _trace(self, draft: Draft) -> None:
        lane, exits = self.lanes[draft.name], list(draft.exits())
        for way in exits:
            if way.outlet == "branch":
                self.branches.append((draft, way))
            else:
                self._follow(draft, way, lane)
        onward: Outlet = "else" if draft.kind == "decision" else "next"
        if draft.kind == "end" or draft.doubtful or any(way.outlet == onward for way in exits):
            return
        if draft.kind == "parallel" and not lane:
            draft.args.location.at("next").refuse("it is required. Name the step that follows the branches, or `end`.")
            self.doubtful = True
        elif not lane and draft.name in self._following:
            self._follow(draft, Exit(onward, self._following[draft.name], draft.location), lane)
        else:
            draft.edges.append(Edge(onward, None))

    def _follow(self, draft: Draft, way: Exit, lane: Lane) -> None:
        if why := self._bad_target(draft, way) or self._bad_lane(way, lane):
            way.location.refuse(why)
            self.doubtful = True
            return
        target = self.drafts.get(way.target)
        draft.edges.append(Edge(way.outlet, target.name if target else None, way.label))
        if target and target.name not in self.lanes:
            self._claim(target, lane)

    def _bad_target(self, draft: Draft, way: Exit) -> str | None:
        if way.target in ("end", "join"):
            return f"a branch starts at a step, not at `{way.target}`. Name one." if way.outlet == "branch" else None
        if way.target not in self.drafts:
            return f"there is no step {shown(way.target)}.{way.location.suggest(way.target, self.drafts)}"
        if way.target == draft.name and way.outlet not in ("timeout", "expire"):
            return "it routes the step to itself. Name another step; to repeat a failed call, use `retry`."
        return None

    def _bad_lane(self, way: Exit, lane: Lane) -> str | None:
        target = self.drafts.get(way.target)
        if way.target == "join":
            return None if lane else "`join` ends a branch, and this step is in none. Name a step, or `end`."
        if lane and (target is None or target.kind == "end"):
            return f"a branch never routes to an end: {shown(lane[0])} would wait for it for ever. Route to `join`."
        if way.target == self.cleanup:
            return (
                f"the flow goes on to {shown(way.target)}, the `then` of `abortOn`, which must not be reachable "
                "from the main flow. Route elsewhere, such as with `next: end`."
            )
        if way.target not in self.lanes:
            return None
        if way.outlet == "branch" or self.lanes[way.target] != lane:
            other = self.lanes[way.target]
            owner = f"the branch {shown(other[1])} of {shown(other[0])}" if other else "the main flow"
            return (
                f"{shown(way.target)} already belongs to {owner}, and a branch shares no step. "
                "Give each branch its own steps, end it with `join`, and let no other route lead into it."
            )
        return None

    def _unreached(self, draft: Draft) -> None:
        exits = list(draft.exits())
        if draft.name == self.cleanup:
            for way in exits:
                if way.outlet == "next" and way.target != "end":
                    way.location.refuse("the `then` of `abortOn` is the last step to run. Remove this route.")
            return
        for way in exits:
            if why := self._bad_target(draft, way):
                way.location.refuse(why)
        if draft.kind != "end" and not self.doubtful:
            draft.location.refuse("nothing reaches this step. Route to it, or remove it.")

    def _refuse_idle_cycles(self) -> None:
        """Refuse a cycle in which no step calls or waits, since it would loop for ever."""
        idle = {
            name for name, draft in self.drafts.items() if draft.is_setter or draft.kind in ("decision", "parallel")
        }
        for name in reversed(self.lanes):
            if name not in idle and (fork := self.drafts[name].fork):
                idle.discard(fork)
        graph = {
            name: [edge.target for edge in draft.edges if edge.target and edge.target in idle]
            for name, draft in self.drafts.items()
            if name in idle
        }
        for cycle in _cycles(graph):
            self.drafts[cycle[0]].location.refuse(
                f"the steps {listed(cycle)} form a cycle of nothing but setters and decisions, which would spin. "
                "Put a wait, a task or a call in it."
            )


def _cycles(graph: dict[str, list[str]]) -> Iterator[list[str]]:
    """Find cycles that share no step with each other, by a depth-first walk."""
    done: set[str] = set()
    trail: dict[str, Iterable[str]] = {}
    for root in graph:
        if root not in done:
            trail[root] = iter(graph[root])
        while trail:
            name = next(reversed(trail))
            target = next((target for target in trail[name] if target not in done), None)
            if target is None:
                done.add(trail.popitem()[0])
            elif target not in trail:
                trail[target] = iter(graph[target])
            else:
                cycle = []
                while target in trail:
                    cycle.append(trail.popitem()[0])
                done.update(cycle)
                yield cycle[::-1]
