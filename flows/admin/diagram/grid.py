"""Gives each shape a row and a column.

The longest ordinary path runs straight down the first column, its alternatives lie beside it, and whatever only a
failure or a timer reaches lies apart, beyond those. A general graph layout keeps none of that.
"""

from __future__ import annotations

from collections import Counter, defaultdict, deque

from flows.admin.diagram.shapes import Line, Shape


def place(shapes: list[Shape]) -> None:
    ordered = _in_order(shapes)
    _assign_rows(ordered)
    _assign_columns(ordered)
    for shape in shapes:
        if shape.under:
            shape.row, shape.column = shape.under.row, shape.under.column


def _onward(shape: Shape) -> list[Line]:
    return [line for line in shape.lines if not line.is_loop]


def _in_order(shapes: list[Shape]) -> list[Shape]:
    """Sort the shapes topologically, and mark each line that closes a cycle as a loop."""
    finished: list[Shape] = []
    is_open: dict[Shape, bool] = {}
    for root in shapes:
        stack = [] if root in is_open else [(root, iter(root.lines))]
        is_open.setdefault(root, True)
        while stack:
            shape, lines = stack[-1]
            line = next(lines, None)
            if line is None:
                is_open[shape] = False
                finished.append(stack.pop()[0])
            elif line.target in is_open:
                line.is_loop = is_open[line.target]
            else:
                is_open[line.target] = True
                stack.append((line.target, iter(line.target.lines)))
    return finished[::-1]


def _assign_rows(ordered: list[Shape]) -> None:
    arrivals = Counter(line.target for shape in ordered for line in _onward(shape))
    for shape in ordered:
        lines = _onward(shape)
        sideways = [line for line in lines if line.kind != "main"]
        if len(sideways) == 1 and len(shape.lines) == 2 and arrivals[sideways[0].target] == 1:
            sideways[0].is_level = shape.kind == "step"
        for line in lines:
            line.target.row = max(line.target.row, shape.row + (not line.is_level and not line.target.under))


def _assign_columns(ordered: list[Shape]) -> None:
    depth: dict[Shape, int] = {}
    first_row: dict[Shape, int] = {}
    for shape in reversed(ordered):
        depth[shape] = 1 + max((depth[line.target] for line in _onward(shape) if line.kind == "main"), default=0)
        for line in _onward(shape):
            first_row[line.target] = min(first_row.get(line.target, shape.row), shape.row)
    taken: dict[int, set[int]] = defaultdict(set)

    def lay(head: Shape, least: int) -> list[Shape]:
        """Put the chain of shapes from `head` in the first column with room for it and for the line into it."""
        run = [head]
        while free := [line.target for line in _onward(run[-1]) if line.kind == "main" and line.target.column < 0]:
            run.append(max(free, key=depth.__getitem__))
        rows = range(first_row.get(head, head.row), run[-1].row + 1)
        while not taken[least].isdisjoint(rows):
            least += 1
        taken[least].update(rows)
        for shape in run:
            shape.column = least
        return run

    apart: list[tuple[Shape, int]] = []

    def spread(head: Shape, least: int) -> None:
        waiting = deque([(head, least)])
        while waiting:
            head, least = waiting.popleft()
            # Lay out the branches from the bottom up, so that an earlier branch goes around the later ones.
            for shape in reversed(lay(head, least)) if head.column < 0 else ():
                for line in _onward(shape):
                    (waiting if line.kind == "main" else apart).append((line.target, shape.column + 1))

    start = next(shape for shape in ordered if shape.kind == "start")
    spread(start, 0)
    for head, least in apart:
        spread(head, least)
    # Lay out any shapes that nothing leads to. A stored definition with defective steps may have some.
    for shape in ordered:
        spread(shape, 1)
