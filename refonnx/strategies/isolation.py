"""The last step of shrinking: a case's final node on its own.

Hypothesis can drop the nodes after the one that fails, but not a pattern's other nodes, nor always
those that make its operands.
"""

import numpy as np
from onnx import ModelProto, checker, helper, numpy_helper
from onnx.shape_inference import InferenceError

from refonnx.errors import RefOnnxError
from refonnx.runtime.order import reads
from refonnx.runtime.session import Session
from refonnx.strategies.case import Case
from refonnx.strategies.choices import Choices
from refonnx.strategies.grow import draw_case
from refonnx.strategies.options import Options
from refonnx.values.dtypes import code_of


def draw_shrinkable(options: Options, choices: Choices) -> Case:
    case, labels = draw_case(options, choices)
    # All but never false when drawn, and false is what Hypothesis shrinks it to.
    whole = choices.chance(1 - 2**-20)
    if whole or options.min_nodes > 1:
        return case
    if labels[case.model.graph.node[-1].name].operator not in options.ops:
        return case
    return _last_node_alone(case, constant_operands=options.constant_shapes)


def _last_node_alone(case: Case, *, constant_operands: bool) -> Case:
    """What earlier nodes computed becomes inputs, or constants. Or `case`, if that is not valid."""
    *earlier, last = case.model.graph.node
    read, made = set(reads(last)), {name for node in earlier for name in node.output if name}
    if not earlier or made.issuperset(output.name for output in case.model.graph.output):
        return case
    model = ModelProto()
    model.CopyFrom(case.model)
    graph = model.graph
    del graph.node[:-1], graph.value_info[:]
    for values, kept in (
        (graph.input, read),
        (graph.initializer, read),
        (graph.output, last.output),
    ):
        for index in reversed(range(len(values))):
            if values[index].name not in kept:
                del values[index]
    feeds = {name: value for name, value in case.feeds.items() if name in read}
    for name, value in Session(case.model).run(case.feeds, sorted(read & made)).items():
        if not isinstance(value, np.ndarray):
            return case
        if constant_operands:
            graph.initializer.append(numpy_helper.from_array(value, name))
        else:
            graph.input.append(
                helper.make_tensor_value_info(name, code_of(value.dtype), value.shape)
            )
            feeds[name] = value
    try:
        checker.check_model(model, full_check=True)
        Session(model, strict=True).run(feeds)
    except (checker.ValidationError, InferenceError, RefOnnxError):
        return case
    return Case(model, feeds)
