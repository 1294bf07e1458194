"""Whether every fault found in onnxruntime's own operators is a true one.

python benchmarks/contrib.py [--cases 2000] [--seed 0] [--max-nodes 3] [--ops old]

A fault counts as true only if a node of the case meets one of the defects below, each of which was
checked against onnxruntime's documents. Any other is printed, and the exit status is then 1.
"""

import argparse
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import refonnx
from refonnx.differential.comparison import FAULTS
from refonnx.runtime.session import run_with_hook
from refonnx.strategies.grow import generate
from refonnx.strategies.options import Options

# These are in the default domain, and end with its opset 9.
OLD = ("Affine", "Crop", "DynamicSlice", "ImageScaler", "ParametricSoftplus", "Scale", "ScaledTanh")
EVERY = ("com.microsoft", "SimplifiedLayerNormalization", "MemcpyFromHost", "MemcpyToHost")
ANY_OPERATOR = "*"


class Node(NamedTuple):
    inputs: list[Any]  # padded with None
    attributes: dict[str, Any]
    varies: list[bool]  # whether each input depends on the feeds
    outputs: int
    opset: int  # of the default domain


class Defect(NamedTuple):
    operators: str
    verdicts: str
    what: str
    meets: Callable[[Node], object]


def _sums_nothing(node: Node) -> bool:
    return not node.inputs[0].shape[0 if node.attributes.get("transA") else -1]


def _may_saturate(node: Node) -> bool:
    cpu = Path("/proc/cpuinfo")
    has_vnni = cpu.exists() and "vnni" in cpu.read_text()
    return not has_vnni and any(getattr(x, "dtype", "") == "int8" for x in node.inputs)


# Of onnxruntime 1.32 on the CPU.
DEFECTS = (
    Defect(
        "SimplifiedLayerNormalization",
        "error",
        "infers a shape for inv_std_var in which the axes after `axis` are not reduced",
        lambda node: node.inputs[0].shape[node.attributes["axis"] :][1:],
    ),
    Defect(
        "QLinearAdd QLinearMul",
        "error",
        "type inference rejects an omitted zero point, which is optional",
        lambda node: node.inputs[2] is None or node.inputs[5] is None,
    ),
    Defect(
        "QLinearAveragePool",
        "error",
        "type inference rejects an omitted zero point, which is optional",
        lambda node: node.inputs[2] is None,
    ),
    Defect(
        "QLinearLeakyRelu QLinearSigmoid",
        "crash",
        "reads past the node's inputs if the last zero point is left off",
        lambda node: node.inputs[4] is None,
    ),
    Defect(
        "QLinearWhere",
        "crash",
        "reads a null pointer if the result's zero point is constant and an operand's is not",
        lambda node: not any(node.varies[7:9]) and (node.varies[3] or node.varies[6]),
    ),
    Defect(
        "QLinearSoftmax",
        "mismatch",
        "rounds 1 / y_scale down to a whole number",
        lambda node: 1 / node.inputs[3] % 1,
    ),
    Defect(
        "QLinearAveragePool",
        "mismatch",
        "counts what a ceil_mode window reaches beyond the pads, unlike its AveragePool",
        lambda node: node.attributes["ceil_mode"] and node.attributes["count_include_pad"],
    ),
    Defect(
        "DynamicQuantizeLSTM",
        "mismatch",
        "its Softplus is infinite from 89",
        lambda node: "Softplus" in node.attributes.get("activations", ()),
    ),
    Defect(
        "DynamicQuantizeMatMul MatMulIntegerToFloat QGemm",
        "mismatch",
        "leaves the result unwritten if the inner dimension is 0",
        _sums_nothing,
    ),
    Defect(
        "DynamicQuantizeLSTM DynamicQuantizeMatMul MatMulIntegerToFloat QAttention QGemm",
        "mismatch",
        "saturates pairs of signed products, on a processor without VNNI",
        _may_saturate,
    ),
    Defect(
        "MatMulNBits",
        "mismatch",
        "at accuracy level 4 with constant weights, ignores scales and zero points that are fed",
        lambda n: n.attributes["accuracy_level"] == 4 and not n.varies[1] and any(n.varies[2:4]),
    ),
    Defect(
        "MatMulNBits",
        "mismatch",
        "gives wrong values for 2-bit weights with g_idx",
        lambda node: node.attributes["bits"] == 2 and node.inputs[4] is not None,
    ),
    Defect(
        "MatMulNBits",
        "mismatch",
        "ignores packed zero points if there is a g_idx",
        lambda node: node.inputs[4] is not None and getattr(node.inputs[3], "dtype", "") == "uint8",
    ),
    Defect(
        "MatMulBnb4",
        "mismatch crash",
        "ignores transB = 0, and reads past its operand",
        lambda node: not node.attributes["transB"],
    ),
    Defect(
        "MatMulInteger16",
        "error",
        "type inference gives int32 for two unsigned operands, where its schema says uint32",
        lambda node: node.inputs[0].dtype == node.inputs[1].dtype == "uint16",
    ),
    Defect(
        "MultiHeadAttention",
        "mismatch crash",
        "reads memory that it never wrote, if there is a past but no present output",
        lambda node: node.inputs[6] is not None and node.outputs == 1,
    ),
    Defect(
        "NhwcMaxPool",
        "error mismatch",
        "leaves dilations out of SAME padding, as its MaxPool does",
        lambda n: (
            "SAME" in n.attributes["auto_pad"] and max(n.attributes.get("dilations", [1])) > 1
        ),
    ),
    Defect(
        "QMoE",
        "error",
        "has a kernel for bfloat16, which refuses to load",
        lambda node: node.inputs[0].dtype.name == "bfloat16",
    ),
    Defect(
        "GridSample",
        "mismatch",
        "takes a coordinate that is too large for an integer to lie inside the image",
        lambda node: (abs(node.inputs[1].astype(float)) > 2**30).any(),
    ),
    Defect(
        "QuickGelu",
        "error",
        "expands bfloat16 into nodes that take that type only from opset 13",
        lambda node: node.opset < 13 and node.inputs[0].dtype.name == "bfloat16",
    ),
    Defect(
        ANY_OPERATOR,
        "error",
        "to run float16 in float32 it inserts a Cast of opset 6, which older opsets do not have",
        lambda node: (
            node.opset < 6 and any(getattr(x, "dtype", "") == "float16" for x in node.inputs)
        ),
    ),
)


def known_defect(report: refonnx.Report) -> str | None:
    """The defect that explains a fault. Where a node is blamed, it must be that node's."""
    events: list[Any] = []
    run_with_hook(refonnx.Session(report.model), report.feeds, None, events.append)
    varying = set(report.feeds)
    opset = next(entry.version for entry in report.model.opset_import if not entry.domain)
    for event in events:
        proto, padding = event.step.node, [None] * 20
        varies = [name in varying for name in (*proto.input, *padding)]
        varying.update(filter(None, proto.output) if any(varies) else ())
        if report.culprit and report.culprit.name != proto.name:
            continue
        node = Node(
            [*event.inputs, *padding], event.step.attributes, varies, len(proto.output), opset
        )
        for defect in DEFECTS:
            is_named = {proto.op_type, ANY_OPERATOR} & set(defect.operators.split())
            if is_named and report.verdict in defect.verdicts.split() and defect.meets(node):
                return f"{proto.op_type}: {defect.what}"
    return None


def measure(
    seeds: Iterable[int], max_nodes: int, ops: Sequence[str] = EVERY, opset: int | None = None
) -> tuple[Counter[str], Counter[str], list[str]]:
    """The verdicts, the defects that were met, and a description of each other fault."""
    options = Options(ops, None, opset or (9 if set(ops) & set(OLD) else 21), 1, max_nodes)
    verdicts, defects, unexplained = Counter[str](), Counter[str](), []
    for seed in seeds:
        report = refonnx.diff(*generate(options, seed), backend="onnxruntime")
        verdicts[report.verdict] += 1
        if report.verdict in FAULTS:
            if defect := known_defect(report):
                defects[defect] += 1
            else:
                unexplained.append(f"seed {seed}: {report}")
    return verdicts, defects, unexplained


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0, help="of the first case")
    parser.add_argument("--max-nodes", type=int, default=3)
    parser.add_argument("--ops", help="some operators, between commas, or `old` for the old ones")
    parser.add_argument("--opset", type=int, help="of the default domain; 21, or 9 for `old`")
    args = parser.parse_args()
    ops = OLD if args.ops == "old" else args.ops.split(",") if args.ops else EVERY
    seeds = range(args.seed, args.seed + args.cases)
    verdicts, defects, unexplained = measure(seeds, args.max_nodes, ops, args.opset)
    print(*unexplained, sep="\n\n")
    for name, count in (*verdicts.most_common(), *sorted(defects.items())):
        print(f"{count:6} {name}")
    print(f"{len(unexplained):6} faults that no known defect explains")
    return bool(unexplained)


if __name__ == "__main__":
    sys.exit(main())
