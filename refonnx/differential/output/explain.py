"""A report in words, on one screen, and as JSON."""

import math
from dataclasses import asdict
from typing import Any

import numpy as np
from onnx import AttributeProto, NodeProto

from refonnx.differential.comparison import (
    Comparison,
    Discrepancy,
    Element,
    Overflow,
    Verdict,
    evidence_of,
)
from refonnx.differential.examine import output_rows
from refonnx.differential.executed import is_float_tensor
from refonnx.differential.formats import format_of
from refonnx.differential.open_points import BY_NAME
from refonnx.differential.optimizer import blaming
from refonnx.differential.output import layer_text
from refonnx.differential.output.kinds import KINDS, kind_of
from refonnx.differential.output.sentence import cause_lines, panic_in, readable, sentence_of
from refonnx.graph.walk import module_of, node_label, operator_of
from refonnx.values.attributes import decode_attribute
from refonnx.values.documents import DocumentFormat
from refonnx.values.dtypes import Value
from refonnx.values.plain import to_plain
from refonnx.values.text import printable
from refonnx.values.types import describe

FORMAT = DocumentFormat("refonnx-report", 1)
SHOWN_VALUES = 8
SHOWN_OPERANDS = 6
SHOWN_LINES = 5
SHOWN_OUTPUTS = 12
WIDTH = 160
_FOLLOWED = {"declared": "the one with it", "wide": "the one without it", "neither": "neither"}


def decisive(report: Comparison) -> Comparison:
    """The report whose elements tell most: the culprit's own, if it failed alone."""
    evidence = evidence_of(report)
    return blaming(evidence.alone, evidence.cure) if evidence.alone else report


def _inner_culprits(report: Comparison) -> list[Comparison]:
    """The failures of the culprit's body, of that one's culprit's body, and so on."""
    inside = evidence_of(report).inside
    return [inside, *_inner_culprits(inside)] if inside else []


def as_document(report: Comparison) -> dict[str, Any]:
    evidence, runner = evidence_of(report), evidence_of(report).examiner.runner
    document = {
        "verdict": str(report.verdict),
        "kind": kind_of(report, decisive(report)),
        "backend": report.backend,
        "backend_spec": runner.spec if runner else None,
        "settings": evidence.examiner.settings.changed(),
        "message": report.message,
        "log": evidence.log,
        "checked": report.checked,
        "node_by_node": evidence.node_by_node,
        "nodes": len(report.model.graph.node),
        "open_points": evidence.open_points,
        "conventions": {name: BY_NAME[name].rule for name in report.conventions},
        "discrepancy": evidence.discrepancy and asdict(evidence.discrepancy),
        "culprit": report.culprit and _culprit_document(report, report.culprit),
        "region": _region_document(report),
        "optimizer": report.optimizer,
        "passes_without": evidence.cure,
        "probe": evidence.is_probe,
        "widened": sorted(evidence.examiner.widened),
        "overflow": evidence.overflow
        and {
            "nodes": list(map(_node_document, evidence.overflow.nodes)),
            "type": evidence.overflow.dtype,
            "followed": evidence.overflow.followed,
        },
        "outputs": list(map(asdict, output_rows(report))),
    }
    if evidence.layers:
        document |= layer_text.layers_document(evidence.layers)
    return FORMAT.stamp(to_plain(document))


def _node_document(node: NodeProto) -> dict[str, Any]:
    document = {"name": node.name, "operator": operator_of(node), "outputs": list(node.output)}
    return document | ({"module": module} if (module := module_of(node)) else {})


def _region_document(report: Comparison) -> dict[str, Any] | None:
    if not (nodes := evidence_of(report).region):
        return None
    discrepancy = evidence_of(decisive(report)).discrepancy
    return {
        "nodes": list(map(_node_document, nodes)),
        "discrepancy": discrepancy and asdict(discrepancy),
    }


def _culprit_document(report: Comparison, node: NodeProto) -> dict[str, Any]:
    discrepancy = evidence_of(decisive(report)).discrepancy
    inside = evidence_of(report).inside
    return _node_document(node) | {
        "version": evidence_of(report).version,
        "attributes": {attribute.name: _attribute(attribute) for attribute in node.attribute},
        "operands": _operands(report, discrepancy),
        "discrepancy": discrepancy and asdict(discrepancy),
        "inside": inside
        and {
            "culprit": inside.culprit and _culprit_document(inside, inside.culprit),
            "region": _region_document(inside),
        },
    }


def _attribute(attribute: AttributeProto) -> Any:
    if attribute.type == AttributeProto.GRAPH:
        return f"a graph of {len(attribute.g.node)} nodes"
    value = decode_attribute(attribute)
    if isinstance(value, np.ndarray):
        return f"{describe(value)} {_preview(value)}"
    if attribute.type == AttributeProto.FLOAT:
        return float(str(np.float32(value)))
    return value if isinstance(value, int | str | tuple) else str(value)


def _operands(report: Comparison, discrepancy: Discrepancy | None) -> list[dict[str, Any]]:
    """Each operand's first values and, if it is elementwise, the one behind the worst element."""
    assert report.culprit is not None
    pointwise = evidence_of(report).is_elementwise and discrepancy and discrepancy.worst
    listed = []
    for name, value in (evidence_of(report).operands or {}).items():
        facts = {"name": name, "type": describe(value), "values": _preview(value)}
        if pointwise and discrepancy and isinstance(value, np.ndarray):
            index = discrepancy.worst[0].index
            at = zip(index[len(index) - value.ndim :], value.shape, strict=False)
            if value.size and value.ndim <= len(index):
                facts["at_worst"] = _number(value[tuple(min(i, size - 1) for i, size in at)])
        listed += [facts] if name else []
    return listed


def _number(item: Any) -> str:
    return repr(item) if isinstance(item, str) else str(item)


def _preview(value: Value) -> str:
    if not isinstance(value, np.ndarray):
        return ""
    shown = [_number(item) for item in value.flat[:SHOWN_VALUES]]
    return "{" + ", ".join([*shown, *["..."] * (value.size > SHOWN_VALUES)]) + "}"


def facts(report: Comparison) -> list[tuple[str, str]]:
    """Each line with its label."""
    evidence, node = evidence_of(report), report.culprit
    rows: list[tuple[str, str]] = []
    if node is not None:
        attributes = ", ".join(f"{a.name}={_attribute(a)!r}" for a in node.attribute)
        operator = f"{operator_of(node)}-{evidence.version}" + (attributes and f"<{attributes}>")
        rows.append(("culprit", f"{operator}, {node_label(node)}"))
        rows += [("module", module)] if (module := module_of(node)) else []
        operands = _operands(report, evidence_of(decisive(report)).discrepancy)
        rows += [("operand", _operand_text(each)) for each in operands[:SHOWN_OPERANDS]]
        rows += [("in its body", _place(inside)) for inside in _inner_culprits(report)]
    elif evidence.node_by_node:
        suspicion = "" if report.optimizer else ", so suspect a fusion or folding"
        rows.append(("culprit", f"every node passes alone{suspicion}"))
        rows.append(("region", _place(report)))
    elif evidence.region:
        rows.append(("stretch", _place(report)))
        modules = dict.fromkeys(filter(None, map(module_of, evidence.region)))
        rows += [("module", ", ".join(modules))] if modules else []
    rows += layer_text.layer_facts(evidence.layers) if evidence.layers else []
    if report.optimizer:
        cure = " and ".join(["it", *evidence.cure[1:]])
        rows.append(("optimizer", f"{report.optimizer}: the failure goes away without {cure}"))
    if evidence.is_probe:
        rows.append(("probe", "replayed on operands whose sums are the same in any order"))
    rows += _discrepancy_rows(decisive(report))
    if evidence.alone is not None and evidence.discrepancy is not None:
        rows.append(("in the model", _headline(evidence.discrepancy)))
    rows += [("backend says", line) for line in _first_lines(report.message)]
    if report.verdict == Verdict.CRASH and (panic := panic_in(evidence.log)):
        rows.append(("it panics", f"{panic[1]} (at {panic[0]})"))
    elif report.verdict in (Verdict.CRASH, Verdict.TIMEOUT):
        rows += [("its log ends", line) for line in evidence.log.strip().splitlines()[-3:]]
    if kind := kind_of(report, decisive(report)):
        rows.append(("kind", f"{kind}: {KINDS[kind]}"))
    for name in report.conventions:
        rows.append(("convention", f"{name}: {BY_NAME[name].rule}"))
        rows.append(("", f"to accept the backend's choice: waive={name!r}, or --waive {name}"))
    rows += [("output", text) for text in _output_texts(report)]
    rows += [("overflow", text) for text in _overflow_texts(evidence.overflow)]
    if evidence.open_points:
        rows.append(("left open", ", ".join(evidence.open_points)))
    if report.actual is not None and not (evidence.discrepancy and not evidence.discrepancy.worst):
        rows.append(("checked", _coverage(report)))
    return rows


def as_text(report: Comparison) -> str:
    evidence, rows = evidence_of(report), facts(report)
    labels = [
        label if label != rows[i - 1][0] or not i else "" for i, (label, _) in enumerate(rows)
    ]
    lines = [f"  {label:13}{_one_line(row[1])}" for label, row in zip(labels, rows, strict=True)]
    lines += layer_text.layer_table(*layer_text.notable(evidence.layers)) if evidence.layers else []
    return "\n".join([f"{report.verdict}: {_one_line(report.backend)}", *lines])


def _place(report: Comparison) -> str:
    """Where a failure lies: in one node, in several together, or only in the whole graph."""
    if report.culprit is not None:
        return f"{operator_of(report.culprit)}, {node_label(report.culprit)}"
    if not (nodes := evidence_of(report).region):
        return "only the whole graph fails"
    operators = " ".join(node.op_type for node in nodes[:SHOWN_VALUES]) + " ..." * (
        len(nodes) > SHOWN_VALUES
    )
    return (
        f"{len(nodes)} nodes, from {node_label(nodes[0])} to {node_label(nodes[-1])}: {operators}"
    )


def _output_texts(report: Comparison) -> list[str]:
    """The gravest first, if there are too many to show."""
    rows = output_rows(report)
    gravest = sorted(rows, key=lambda row: (row.verdict == Verdict.MATCH, -(row.error or 0)))
    texts, layers = [], evidence_of(report).layers
    missing = set(layers.missing if layers else ())
    for row in rows if len(rows) <= SHOWN_OUTPUTS else gravest[:SHOWN_OUTPUTS]:
        text = f"{row.name!r}: {row.verdict}"
        if row.error is not None and row.allowed is not None:
            text += f", error {row.error:.2g}, allowed {row.allowed:.2g}"
        is_missing = row.name in missing
        texts.append(
            f"{row.name!r}: not recorded"
            if is_missing
            else f"{text}, checked {percent(row.checked)}"
        )
    return texts + [f"and {len(rows) - SHOWN_OUTPUTS} more: see --json"] * (
        len(rows) > SHOWN_OUTPUTS
    )


def _overflow_texts(overflow: Overflow | None) -> list[str]:
    if overflow is None:
        return []
    first, *others = overflow.nodes
    more = f", and in {len(others)} more" if others else ""
    return [
        f"{overflow.dtype} overflows in {operator_of(first)}, {node_label(first)}{more}",
        f"results with and without that are legal: the backend gave {_FOLLOWED[overflow.followed]}",
    ]


def summary_of(report: Comparison) -> str:
    """What went wrong, in one line."""
    rows = dict(_discrepancy_rows(decisive(report)))
    if not rows:
        return _one_line(sentence_of(report.message) or str(report.verdict))
    return _one_line(f"{rows['wrong']}: expected {rows['expected']}, got {rows['actual']}")


def _one_line(text: str) -> str:
    text = printable(text).replace("\n", "\\n")
    return text if len(text) <= WIDTH else f"{text[: WIDTH - 3]}..."


def _first_lines(message: str) -> list[str]:
    """The whole message if it fits, or else its cause. That often ends a line, so none is cut."""

    def folded(lines: list[str]) -> list[str]:
        return [line[i : i + WIDTH] for line in lines for i in range(0, len(line), WIDTH)]

    whole = folded([line.strip() for line in readable(message).splitlines()])
    cause = folded(cause_lines(message)) if len(whole) > SHOWN_LINES else []
    return (cause or whole)[:SHOWN_LINES]


def _operand_text(facts: dict[str, Any]) -> str:
    shown = (
        f"is {facts['at_worst']} at the worst element" if "at_worst" in facts else facts["values"]
    )
    return f"{facts['name']}: {facts['type']} {shown}"


def _headline(discrepancy: Discrepancy) -> str:
    where = (
        f"output {discrepancy.output!r}{discrepancy.path}" if discrepancy.output else "the result"
    )
    if discrepancy.pattern in ("a gain", "a bias"):
        return f"{where} has {discrepancy.pattern}, {discrepancy.excess:.3g} times what is allowed"
    if discrepancy.pattern:
        which = "the elements" if discrepancy.pattern == "all" else discrepancy.pattern
        return f"{which} of {where}, taken together"
    if discrepancy.kind == "value":
        return f"{discrepancy.wrong} of {discrepancy.size} elements of {where}"
    return f"the {discrepancy.kind} of {where}"


def _discrepancy_rows(report: Comparison) -> list[tuple[str, str]]:
    discrepancy = evidence_of(report).discrepancy
    if discrepancy is None:
        return []
    rows = [("wrong", _headline(discrepancy))]
    if not discrepancy.worst:
        return [*rows, ("expected", discrepancy.expected), ("actual", discrepancy.actual)]
    worst, output = discrepancy.worst[0], report.expected[discrepancy.output]
    dtype = output.dtype if is_float_tensor(output) else None
    expected, actual = (
        _number(value if dtype is None else np.array(float(value), dtype)[()])
        for value in (worst.expected, worst.actual)
    )
    rows += [("worst at", str(list(worst.index))), ("expected", expected), ("actual", actual)]
    return [*rows, ("distance", _distances(worst, dtype, alone=not discrepancy.pattern))]


def _distances(worst: Element, dtype: Any, *, alone: bool) -> str:
    """An element that is wrong only together with others has broken no limit of its own."""

    def show(distance: float) -> str:
        if dtype is None or not 0 < distance < math.inf or isinstance(worst.expected, str):
            return f"{distance:.3g}"
        ulps = distance / float(format_of(dtype).ulp(np.asarray(worst.expected)))
        return f"{distance:.3g} ({ulps:.3g} ULP)"

    if worst.expected == worst.actual == 0:
        return "the sign of a zero that was only moved"
    return show(worst.distance) + f", allowed {show(worst.allowed)}" * alone


def percent(share: float) -> str:
    """Rounded down, so that 100% means all."""
    return f"{math.floor(share * 1000 + 1e-9) / 10:g}%"


def _coverage(report: Comparison) -> str:
    text = f"{percent(report.checked)} of the elements"
    layers = evidence_of(report).layers
    if report.verdict == Verdict.INCONCLUSIVE and layers and layer_text.quantised(layers):
        return "quantising has no right answer: give --rtol or --atol to set a bound of your own"
    if report.verdict == Verdict.INCONCLUSIVE and report.checked < 1:
        return f"{text}: the rest are open, or are too far off to be called right"
    return text
