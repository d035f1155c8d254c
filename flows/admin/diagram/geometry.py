"""Turns grid cells into pixels, and routes each line so that it crosses no shape."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate

from flows.admin.diagram import grid, labels, shapes
from flows.admin.diagram.shapes import Line, Shape
from flows.language.graph import Process

STEP_WIDTH, STEP_HEIGHT, NOTE_HEIGHT = 212, 50, 16
_SIZES = {"start": (STEP_WIDTH, 28), "join": (72, 8), "end": (16, 16)}
_MARGIN, _ROW_GAP, _GUTTER, _STEM = 16, 38, 116, 22
_LANES, _LANE_GAP, _CORNER = 4, 7, 8

Point = tuple[int, int]


@dataclass(frozen=True)
class Layout:
    shapes: list[Shape]
    width: int
    height: int


@lru_cache(maxsize=32)
def of(process: Process) -> Layout:
    found = shapes.of(process)
    grid.place(found)
    heights = [0] * (max(shape.row for shape in found) + 1)
    for shape in found:
        notes = len(labels.policy(shape.step)) if shape.step else 0
        shape.width, shape.height = _SIZES.get(
            shape.kind, (STEP_WIDTH, STEP_HEIGHT + (notes and notes * NOTE_HEIGHT + 8))
        )
        above = max(shape.under.height, STEP_HEIGHT) + _STEM if shape.under else 0
        heights[shape.row] = max(heights[shape.row], above + shape.height)
    tops = list(accumulate((height + _ROW_GAP for height in heights), initial=_MARGIN))
    for shape in found:
        shape.x = _left(shape.column) + (STEP_WIDTH - shape.width) // 2
        # A small shape lines up with the titles of the steps on its row.
        shape.y = tops[shape.row] + max(min(heights[shape.row], STEP_HEIGHT) - shape.height, 0) // 2
        if shape.under:
            shape.y = shape.under.y + shape.under.height + _STEM
    router = _Router(found, tops)
    for shape in found:
        router.route(shape)
    right = max(router.rightmost, *(shape.x + shape.width for shape in found))
    return Layout(found, right + _MARGIN, tops[-1] - _ROW_GAP + _MARGIN)


def _left(column: int) -> int:
    return _MARGIN + column * (STEP_WIDTH + _GUTTER)


def _centre(shape: Shape) -> int:
    return shape.x + shape.width // 2


class _Router:
    """Routes the lines. Two overlap only if they go to the same shape, so a merged line is never ambiguous."""

    def __init__(self, found: list[Shape], tops: list[int]) -> None:
        self.tops, self.rightmost = tops, 0
        self.filled = {(shape.column, shape.row) for shape in found}
        #: For each cell that a line passes through, that line's target.
        self.bound_for: dict[Point, Shape] = {}
        self.lanes: dict[int, dict[Shape, int]] = defaultdict(dict)
        self.tracks: dict[int, dict[Shape, int]] = defaultdict(dict)

    def route(self, source: Shape) -> None:
        ahead = [line for line in source.lines if line.kind == "main" and not line.is_loop]
        ahead.sort(key=lambda line: (abs(line.target.column - source.column), line.target.row))
        down = next((line for line in ahead[:1] if self._leaves_below(line)), None)
        # The line that goes farthest leaves the shape highest, so that the lines do not cross.
        sideways = sorted((line for line in source.lines if line is not down), key=lambda line: -line.target.column)
        labelled = sum(bool(line.labels) for line in sideways)
        pitch = min(16, (source.height - 16) // max(labelled - 1, 1))
        y = source.y + min(source.height, STEP_HEIGHT) // 2 if labelled < 2 else source.y + 10
        for line in sideways:
            self._leave_beside(line, y)
            y += pitch * bool(line.labels)

    def _leaves_below(self, line: Line) -> bool:
        source, target = line.source, line.target
        if not self._claim(source.column, range(source.row + 1, target.row), target):
            return False
        x, y = _centre(source), source.y + source.height
        line.path = _rounded([(x, y), *self._arrival(x, target)])
        line.label_x, line.label_y = x + 8, y + 16
        return True

    def _leave_beside(self, line: Line, y: int) -> None:
        source, target = line.source, line.target
        start = source.x + source.width, y
        line.label_x, line.label_y = start[0] + 8, y - 5
        between = range(source.column + 1, target.column)
        is_clear = target.column > source.column and all((c, source.row) not in self.filled for c in between)
        if is_clear and line.is_level and target.row == source.row:
            points = [start, (target.x, y)]
        elif is_clear and target.row > source.row and self._claim(target.column, range(source.row, target.row), target):
            points = [start, (_centre(target), y), (_centre(target), target.y)]
        else:
            lanes = self.lanes[source.column]
            lane = lanes.setdefault(target, len(lanes) % _LANES)
            x = _left(source.column + 1) - 14 - lane * _LANE_GAP
            self.rightmost = max(self.rightmost, x)
            points = [start, (x, y), *self._arrival(x, target)]
        line.path = _rounded(points)

    def _arrival(self, x: int, target: Shape) -> list[Point]:
        """The last points of a line: along the gap above the target's row, then down into the target."""
        end = _centre(target), target.y
        if x == end[0]:
            return [end]
        tracks = self.tracks[target.row]
        y = self.tops[target.row] - 20 - tracks.setdefault(target, len(tracks) % 3) * 5
        return [(x, y), (end[0], y), end]

    def _claim(self, column: int, rows: range, target: Shape) -> bool:
        cells = []
        for row in rows:
            if self.bound_for.get((column, row)) is target and column == target.column:
                break
            if (column, row) in self.filled or self.bound_for.get((column, row), target) is not target:
                return False
            cells.append((column, row))
        self.bound_for |= dict.fromkeys(cells, target)
        return True


def _rounded(points: list[Point]) -> str:
    def towards(corner: Point, other: Point) -> str:
        x, y = (at + max(-_CORNER, min(_CORNER, int((to - at) / 2))) for at, to in zip(corner, other, strict=True))
        return f"{x} {y}"

    bends = (
        f"L{towards(corner, before)}Q{corner[0]} {corner[1]} {towards(corner, after)}"
        for before, corner, after in zip(points, points[1:], points[2:], strict=False)
    )
    return f"M{points[0][0]} {points[0][1]}{''.join(bends)}L{points[-1][0]} {points[-1][1]}"
