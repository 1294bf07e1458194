"""Confirmed wrong results of real runtimes, so that they are not counted as false alarms.

A defect explains a mismatch only if the node that is blamed meets its predicate. One without a
reason of its own is named after its reproducer in defects/, whose README has the reason.
"""

import numpy as np
from onnx import helper

import refonnx
from benchmarks.known_defects import of_onnxruntime, of_openvino, of_tract, of_tvm
from benchmarks.known_defects.node import Node
from benchmarks.locating import blamed
from refonnx.differential.comparison import evidence_of

DEFECTS = {
    "onnxruntime": of_onnxruntime.DEFECTS,
    "tvm": of_tvm.DEFECTS,
    "openvino": of_openvino.DEFECTS,
    "tract": of_tract.DEFECTS,
}
DEFECTS["sound"] = DEFECTS["onnxruntime"]


def known_defect(backend, report):
    """The defect that explains a mismatch, or None."""
    inside = evidence_of(report).inside
    if inside and (defect := known_defect(backend, refonnx.Report(**vars(inside)))):
        return defect
    names, makers = blamed(report), {}
    if not names and len(report.model.graph.node) <= 3:  # So small a graph is its own region.
        names = {node.output[0] for node in report.model.graph.node}
    for step in refonnx.Session(report.model).trace(report.feeds) if names else ():
        proto, operands = step.node, [*step.node.input, *[""] * 8]
        node = Node(
            [*step.inputs, *[None] * 8],
            [y for name, y in zip(proto.output, step.outputs, strict=False) if name],
            [name in report.feeds for name in operands],
            [makers.get(name) for name in operands],
            {a.name: helper.get_attribute_value(a) for a in proto.attribute},
            proto.op_type,
            evidence_of(report).alone or report,
        )
        makers |= dict.fromkeys(filter(None, proto.output), node)
        for defect in DEFECTS.get(backend, ()) if proto.output[0] in names else ():
            fits = {"*", proto.op_type} & set(defect.operators.split())
            with np.errstate(all="ignore"):
                if fits and defect.is_fusion == (len(names) > 1) and defect.meets(node):
                    return defect
    return None
