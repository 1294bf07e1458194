"""The part of a report that says how the layers compare."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from refonnx.differential.comparison import QUANTISED, LayerRow, Layers, Verdict
from refonnx.values.text import one_line

SHOWN_LAYERS = 10
SHOWN_NAMES = 3
LONGEST_NAME = 64


def layers_document(layers: Layers) -> dict[str, Any]:
    return {
        "layers": list(map(row_document, layers.rows)),
        "first_wrong": layers.first or None,
        "not_recorded": layers.missing,
    }


def row_document(row: LayerRow) -> dict[str, Any]:
    return asdict(row) | {"decibels": row.decibels}


def layer_facts(layers: Layers) -> list[tuple[str, str]]:
    """Each line with its label."""
    counts = Counter(row.note if row.note == QUANTISED else row.verdict for row in layers.rows)
    tally = ", ".join(f"{count} {kind}" for kind, count in counts.items())
    facts = [("layers", f"{len(layers.rows)} values compared: {tally}")]
    for row in (row for row in layers.rows if row.name == layers.first):
        start = f"{row.name!r}, the first value that is wrong for its own operands"
        facts.append(("starts at", f"{row.name!r}: {row.note}" if row.note else start))
    if len(layers.stretch) > 1 and layers.edge:
        facts.append(("made from", listed(layers.edge)))
    if layers.missing:
        facts.append(("not recorded", f"{len(layers.missing)} values: {listed(layers.missing)}"))
    return facts


def listed(names: Sequence[str]) -> str:
    return ", ".join([*map(repr, names[:SHOWN_NAMES]), *["..."] * (len(names) > SHOWN_NAMES)])


def quantised(layers: Layers) -> list[LayerRow]:
    return [row for row in layers.rows if row.note == QUANTISED]


def notable(layers: Layers) -> tuple[str, list[LayerRow]]:
    """The rows that a reader should see first, and what they are."""
    wrong = [row for row in layers.rows if row.verdict == Verdict.MISMATCH]
    if (ranked := quantised(layers)) and all(row.note == QUANTISED for row in wrong):
        ranked.sort(key=lambda row: (-(row.effect or 0), -(row.error or 0)))
        return "the quantised layers, by their effect on the outputs", ranked
    if wrong:
        return "the wrong layers, in graph order", wrong
    erring = [row for row in layers.rows if row.error]
    erring.sort(key=lambda row: (row.verdict == Verdict.MATCH, -(row.error or 0)))
    return "the layers that add the most error", erring


def layer_table(title: str, rows: Sequence[LayerRow]) -> list[str]:
    """`added` is the layer's own error, and `so far` has what it was handed too."""
    shown = rows[:SHOWN_LAYERS]
    columns = {
        "node": [short(row.node or row.name) for row in shown],
        "operator": [row.operator for row in shown],
        "added": [figure(row.error) for row in shown],
        "dB": ["" if row.decibels is None else f"{row.decibels:z.1f}" for row in shown],
        "allowed": [figure(row.allowed) for row in shown],
        "so far": [figure(row.total) for row in shown],
        "effect": [figure(row.effect) for row in shown],
        "module": [short(row.module) for row in shown],
        "note": ["" if row.note == QUANTISED else row.note for row in shown],
    }
    filled = [[head, *map(one_line, cells)] for head, cells in columns.items() if any(cells)]
    widths = [max(map(len, column)) for column in filled]
    lines = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in zip(*filled, strict=True)]
    lines += [f"and {len(rows) - len(shown)} more: see --json"] * (len(rows) > len(shown))
    return ["", f"  {title}:", *(f"  {line}" for line in lines)] if rows else []


def figure(number: float | None) -> str:
    return "" if number is None else f"{number:.2g}"


def short(name: str) -> str:
    """The end of a path tells layers apart."""
    return name if len(name) <= LONGEST_NAME else f"...{name[3 - LONGEST_NAME :]}"
