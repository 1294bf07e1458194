"""A page that plots the error along the graph: of a dump, a second model or a conversion."""

from collections.abc import Sequence

from refonnx.differential.comparison import Comparison, Verdict, evidence_of
from refonnx.differential.lowering.found import Lowering
from refonnx.differential.output import explain, layer_text, lowering_text
from refonnx.reports.page import template
from refonnx.reports.plot import Series, plot_of

SHOWN_ROWS = 20


def comparison_page(report: Comparison, command: Sequence[str]) -> str:
    layers = evidence_of(report).layers
    assert layers is not None
    rows = layers.rows
    series = [
        Series("allowed", "allowed for the layer", [row.allowed for row in rows]),
        Series("total", "error so far", [row.total for row in rows]),
        Series("effect", "effect on the outputs", [row.effect for row in rows]),
        Series("added", "added by the layer", [row.error for row in rows]),
    ]
    first = next((at for at, row in enumerate(rows) if row.name == layers.first), None)
    title, notable = layer_text.notable(layers)
    return template("layers.html").render(
        kind="diff",
        tone=report.verdict,
        conclusion=f"{report.verdict}: {report.backend}",
        words=command,
        facts=explain.facts(report),
        plot=plot_of(series, first),
        marked="first wrong layer",
        wrong="wrong",
        rows=rows,
        title=title,
        notable=notable[:SHOWN_ROWS],
    )


def lowering_page(found: Lowering, command: Sequence[str]) -> str:
    rows, kept = found.layers, lowering_text.kept_rows(found)
    series = [
        Series("allowed", "tolerance", [found.tolerance] * len(rows)),
        Series("total", "error so far, with nothing kept", [row.total for row in rows]),
        Series("mixed", "in the mixed model", [row.mixed if kept else None for row in rows]),
        Series("added", "added by the node", [row.error for row in rows]),
    ]
    return template("layers.html").render(
        kind="precision",
        tone=Verdict.INCONCLUSIVE if kept else Verdict.MATCH,
        conclusion=lowering_text.headline(found),
        words=command,
        facts=lowering_text.facts(found),
        plot=plot_of(series, rows.index(kept[0]) if kept else None),
        marked="first node to keep",
        wrong="kept in float32",
        rows=rows,
        title="the nodes to keep",
        notable=kept,
    )
