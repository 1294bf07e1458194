"""Whether a changed model is one that a backend has to accept. The oracle tolerates more."""

from collections.abc import Collection, Mapping

import numpy as np
from onnx import ModelProto, ValueInfoProto

from refonnx.graph.build import passes_checker
from refonnx.graph.walk import subgraphs
from refonnx.runtime.limits import Limits
from refonnx.runtime.outputs import Outputs
from refonnx.runtime.session import Session
from refonnx.runtime.violations import collected_violations
from refonnx.values.dtypes import Value
from refonnx.values.types import decode_value_info, fits


def run_noting_violations(
    model: ModelProto, feeds: Mapping[str, Value], limits: Limits
) -> tuple[Outputs, Collection[str]]:
    """The outputs, and what the operators only tolerated. The checker sees none of that."""
    session = Session(model, limits=limits)
    with collected_violations() as violations:
        return session.run(feeds), violations


def is_valid(model: ModelProto, feeds: Mapping[str, Value], limits: Limits | None) -> bool:
    if not passes_checker(model):
        return False
    # The checker does not compare what a Loop starts from with the shapes that its body declares.
    carried = [
        pair
        for node in model.graph.node
        if node.op_type == "Loop"
        for body in subgraphs(node)
        for pair in zip(node.input[2:], body.input[2:], strict=False)
    ]
    if not carried:
        return True
    values = Session(model, limits=limits).run(feeds, list({name for name, _ in carried}))
    return all(_has_declared_shape(values[name], formal) for name, formal in carried)


def _has_declared_shape(value: Value, formal: ValueInfoProto) -> bool:
    shape = decode_value_info(formal).shape
    return not isinstance(value, np.ndarray) or shape is None or fits(value.shape, shape)
