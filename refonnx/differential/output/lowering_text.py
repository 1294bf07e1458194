"""What `precision` found, in words and as JSON."""

from dataclasses import asdict
from typing import Any

from refonnx.differential.lowering.found import Lowering, NodeRow
from refonnx.differential.output.layer_text import layer_table, listed, row_document
from refonnx.values.documents import DocumentFormat
from refonnx.values.plain import to_plain
from refonnx.values.text import one_line

FORMAT = DocumentFormat("refonnx-precision", 1)
SHOWN_OUTPUTS = 8


def as_document(found: Lowering) -> dict[str, Any]:
    names = "to", "tolerance", "error", "keep", "unconvertible", "opset"
    document = {name: getattr(found, name) for name in names}
    document["outputs"] = list(map(asdict, found.outputs))
    document["layers"] = list(map(row_document, found.layers))
    return FORMAT.stamp(to_plain(document))


def headline(found: Lowering) -> str:
    kept = f"keep {len(found.keep)} of {len(found.layers)} nodes" if found.keep else "keep no node"
    return f"{found.to}: {kept} in float32, for an error of {found.error:.2g}"


def facts(found: Lowering) -> list[tuple[str, str]]:
    """Each line with its label."""
    lines = [("tolerance", f"{found.tolerance:g}, as relative RMS")]
    for row in sorted(found.outputs, key=lambda row: -row.plain)[:SHOWN_OUTPUTS]:
        mixed = f" with nothing kept, {row.error:.2g} in the mixed model" if found.keep else ""
        lines.append(("output", f"{row.name!r}: error {row.plain:.2g}{mixed}"))
    if (more := len(found.outputs) - SHOWN_OUTPUTS) > 0:
        lines.append(("output", f"and {more} more: see --json"))
    if harmless := [row.node for row in found.layers if row.hazard and not row.kept]:
        told = f"{len(harmless)} overflow, underflow or cancel within the tolerance"
        lines.append(("harmless", f"{told}: {listed(harmless)}"))
    if fixed := found.unconvertible:
        lines.append(("left as is", f"{len(fixed)} whose operators lack the type: {listed(fixed)}"))
    if found.opset:
        lines.append(("opset", f"raised to {found.opset}, in which more operators take the type"))
    return lines


def kept_rows(found: Lowering) -> list[NodeRow]:
    """Those that harm an output, and then those that are kept to be safe, each in graph order."""
    return sorted((row for row in found.layers if row.kept), key=lambda row: row.effect is None)


def as_text(found: Lowering) -> str:
    lines, last = [headline(found)], ""
    for label, text in facts(found):
        lines.append(f"  {label if label != last else '':13}{one_line(text)}")
        last = label
    if found.keep:
        table = layer_table("the nodes to keep", kept_rows(found))
    else:
        rows = [row for row in found.layers if row.error and not row.hazard]
        rows.sort(key=lambda row: -(row.error or 0))
        table = layer_table("the nodes that add the most error", rows)
    return "\n".join([*lines, *table])
