"""Where the boxes and arrows of a diagram go, top to bottom."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean

from refonnx.campaigns.diagram import Diagram, Vertex

HEIGHT, ROW, GAP, MARGIN = 38, 66, 14, 4
CHARACTER, PADDING, LONGEST = 7.3, 22, 28


@dataclass(slots=True)
class Box:
    vertex: Vertex | None  # None where an edge passes through a row
    row: int
    width: float = 0
    x: float = 0  # of its middle

    @property
    def top(self) -> int:
        return MARGIN + self.row * ROW


@dataclass(frozen=True, slots=True)
class Layout:
    width: float
    height: float
    boxes: list[Box]
    arrows: list[tuple[str, str]]  # an SVG path, and the name of the value


def shortened(text: str) -> str:
    return text if len(text) <= LONGEST else f"{text[: LONGEST - 1]}…"


def lay_out(diagram: Diagram) -> Layout:
    boxes = [
        Box(vertex, row, PADDING + CHARACTER * max(map(len, map(shortened, _lines(vertex)))))
        for vertex, row in zip(diagram.nodes, _rows(diagram), strict=True)
    ]
    routes = []
    for edge in diagram.edges:
        source, target = boxes[edge.source], boxes[edge.target]
        routes.append([source, *(Box(None, r) for r in range(source.row + 1, target.row)), target])
    width = _place(boxes, routes)
    height = max((box.top for box in boxes), default=0) + HEIGHT + MARGIN
    arrows = [
        (_path(route, [r for r in routes if r[-1] is route[-1]]), edge.label)
        for route, edge in zip(routes, diagram.edges, strict=True)
    ]
    return Layout(width, height, boxes, arrows)


def _lines(vertex: Vertex) -> tuple[str, str]:
    return vertex.label, vertex.detail


def _rows(diagram: Diagram) -> list[int]:
    """Each vertex below all that it reads; an input just above its first reader."""
    rows = [0] * len(diagram.nodes)
    for edge in sorted(diagram.edges, key=lambda edge: edge.target):
        rows[edge.target] = max(rows[edge.target], rows[edge.source] + 1)
    for source in {e.source for e in diagram.edges} - {e.target for e in diagram.edges}:
        rows[source] = min(rows[e.target] for e in diagram.edges if e.source == source) - 1
    return rows


def _place(boxes: list[Box], routes: list[list[Box]]) -> float:
    """Centre each row, with its boxes in the order of what they read. Returns the width."""
    rows, above = defaultdict(list), defaultdict(list)
    for box in (*boxes, *(box for route in routes for box in route[1:-1])):
        rows[box.row].append(box)
    for route in routes:
        for upper, lower in pairwise(route):
            above[id(lower)].append(upper)
    spans = {row: sum(box.width + GAP for box in rows[row]) - GAP for row in rows}
    width = max(spans.values(), default=0) + 2 * MARGIN
    for row in sorted(rows):
        left = (width - spans[row]) / 2
        for box in sorted(rows[row], key=lambda b: fmean([x.x for x in above[id(b)]] or [width])):
            box.x, left = left + box.width / 2, left + box.width + GAP
    return width


def _path(route: list[Box], arriving: list[list[Box]]) -> str:
    """Arrows into one box are spread along its top."""
    place = [id(r) for r in sorted(arriving, key=lambda r: r[-2].x)].index(id(route))
    x, y = route[0].x, route[0].top + HEIGHT
    path = f"M{x:.0f} {y}"
    for box in route[1:]:
        to = box.x + box.width * ((place + 1) / (len(arriving) + 1) - 0.5)
        middle = (y + box.top) // 2 - 3
        path += f"C{x:.0f} {middle} {to:.0f} {middle} {to:.0f} {box.top - 6}"
        x, y = to, box.top + HEIGHT
        path += "" if box.vertex else f"V{y}"
    return path
