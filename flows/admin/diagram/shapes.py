"""Turns a process into shapes and lines, and adds shapes for its implicit start, joins and ends."""

from __future__ import annotations

from dataclasses import dataclass, field

from flows.language.graph import Edge, Node, Process

#: A move as the history records it: the step, the outlet and the target.
Move = tuple[str, str, str]
START: Move = ("", "start", "")

_ERRORS = ("onError", "catch")
_ASIDES = ("timeout", "expire", "abortOn")


@dataclass(eq=False)
class Shape:
    #: "step", "start", "join" or "end".
    kind: str
    step: Node | None = None
    lines: list[Line] = field(default_factory=list)
    #: An end shape that is drawn under this one, in the same cell, so that it needs no row of its own.
    under: Shape | None = None
    row: int = 1
    column: int = -1
    x: int = 0
    y: int = 0
    width: int = 0
    height: int = 0


@dataclass(eq=False)
class Line:
    source: Shape
    target: Shape
    #: "main", "error" or "aside".
    kind: str
    labels: list[str] = field(default_factory=list)
    moves: set[Move] = field(default_factory=set)
    is_loop: bool = False
    #: The target lies on the source's own row.
    is_level: bool = False
    path: str = ""
    label_x: int = 0
    label_y: int = 0


def of(process: Process) -> list[Shape]:
    """Build the process's shapes, with the start shape first."""
    start = Shape("start", row=0)
    steps = {name: Shape("step", step) for name, step in process.steps.items()}
    joins = {name: Shape("join") for name, step in process.steps.items() if _forks(step)}
    ends: list[Shape] = []
    lines: dict[tuple[Shape, Shape, str], Line] = {}

    def connect(source: Shape, target: Shape, outlet: str, label: str, move: Move) -> None:
        kind = "error" if outlet in _ERRORS else "aside" if outlet in _ASIDES else "main"
        if (source, target, kind) not in lines:
            source.lines.append(lines.setdefault((source, target, kind), Line(source, target, kind)))
        line = lines[source, target, kind]
        line.moves.add(move)
        if label:
            line.labels.append(label)

    def target_of(source: Shape, step: Node, edge: Edge) -> Shape:
        if found := steps.get(edge.target or "") or joins.get(step.fork or ""):
            return found
        ends.append(Shape("end", under=source if edge.outlet == "next" else None))
        return ends[-1]

    connect(start, steps[process.first], "next", "", START)
    if process.abort_on and process.abort_on.then in steps:
        connect(start, steps[process.abort_on.then], "abortOn", "abortOn", ("", "", process.abort_on.then))
    for name, step in process.steps.items():
        for edge in step.edges():
            source = joins[name] if name in joins and edge.outlet == "next" else steps[name]
            connect(
                source, target_of(source, step, edge), edge.outlet, _label(edge), (name, edge.outlet, edge.target or "")
            )
    return [start, *steps.values(), *joins.values(), *ends]


def _forks(step: Node) -> bool:
    return any(edge.outlet == "branch" for edge in step.edges())


def _label(edge: Edge) -> str:
    if edge.outlet in ("next", "branch"):
        return ""
    return edge.label if edge.outlet == "catch" else edge.outlet
