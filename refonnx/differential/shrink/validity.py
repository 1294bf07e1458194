"""Whether a changed model is one that a backend has to accept. The oracle tolerates more."""

from collections.abc import Mapping

import numpy as np
from onnx import ModelProto, ValueInfoProto

from refonnx.graph.build import passes_checker
from refonnx.graph.walk import subgraphs
from refonnx.ops.core.legal import keeps_to_text
from refonnx.ops.core.schemas import signature_of
from refonnx.runtime.execute import Event
from refonnx.runtime.limits import Limits
from refonnx.runtime.outputs import Outputs
from refonnx.runtime.session import Session, run_with_hook
from refonnx.runtime.violations import collected_violations
from refonnx.values.dtypes import Value
from refonnx.values.types import decode_value_info, fits

TOLERATED = "(tolerated)"


def run_noting_liberties(
    model: ModelProto, feeds: Mapping[str, Value], limits: Limits
) -> tuple[Outputs, set[str]]:
    """The outputs, and the liberties that the checker does not see.

    These are the operators of nodes that depart from the text, and `TOLERATED` if a run warns.
    """
    session, liberties = Session(model, limits=limits), set()

    def look(event: Event) -> None:
        if not _keeps_to_text(event):
            liberties.add(event.step.node.op_type)

    with collected_violations() as violations:
        outputs = run_with_hook(session, feeds, None, look)
    return outputs, liberties | ({TOLERATED} if violations else set())


def _keeps_to_text(event: Event) -> bool:
    step, operator = event.step, event.step.operator
    signature = operator and signature_of(operator.domain, operator.name, step.version)
    if not signature or not all(x is None or isinstance(x, np.ndarray) for x in event.inputs):
        return True
    given = {x.name: step.attributes.get(x.name) for x in step.node.attribute}
    return keeps_to_text(signature, given, event.inputs)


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
