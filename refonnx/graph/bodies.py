"""The calls that an If, Loop, Scan, SequenceMap or function node makes, each as a model."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import TypeAlias

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, helper

from refonnx.errors import ModelError, UnsupportedError
from refonnx.graph.edit import instantiate, renamed
from refonnx.graph.editable import EditableModel, take_constants
from refonnx.graph.frame import opsets_by_domain
from refonnx.graph.regions import Extractor
from refonnx.graph.walk import (
    callee,
    free_names,
    initializer_names,
    makers_of,
    node_label,
    reads,
    subgraphs,
)
from refonnx.values.dtypes import Value
from refonnx.values.tensors import decode_sparse_tensor

# From a model and its feeds to its outputs, in order. It must not mind that they have no types.
RunModel: TypeAlias = Callable[[ModelProto, dict[str, Value]], Iterable[Value]]
# A body on the values of one call, and all that it returns.
Call: TypeAlias = tuple[EditableModel, dict[str, Value]]


def body_calls(
    extractor: Extractor, node: NodeProto, values: Mapping[str, Value], run: RunModel
) -> Iterator[tuple[ModelProto, dict[str, Value]]]:
    """The taken branch, each trip, or the function's body, with feeds. Constants stay constant.

    `values` holds what the node reads. Each call is run once, as it is asked for, and one that
    computes nothing is left out. A body that cannot stand alone raises a RefOnnxError.
    """
    if (alone := extractor.region([node], values, outputs=())) is None:
        raise ModelError(f"the type of an operand of {node_label(node)} is unknown")
    outer, known = EditableModel.of(*alone), {name: values.get(name) for name in reads(node)}
    for body, results in editable_calls(outer, node, {**known, **outer.leaves}, run):
        if body.outputs:
            yield body.declare_outputs(body.as_model(), map(results.get, body.outputs)), body.feeds


def editable_calls(
    outer: EditableModel, node: NodeProto, values: Mapping[str, Value], run: RunModel
) -> Iterator[Call]:
    """The same for a node of an editable model. Nothing for a node without a body."""
    if function := outer.frame.functions.get(callee(node)):
        actual = dict(itertools.zip_longest(function.input, node.input, fillvalue=""))
        body = instantiate(function, node.attribute)
        sources = {formal: name for formal, name in actual.items() if name}
        # A function has names and opsets of its own.
        pairs = [*sources.items(), *zip(function.output, node.output, strict=False)]
        types = {formal: outer.types[name] for formal, name in pairs if name in outer.types}
        opsets = {**outer.frame.opsets, **opsets_by_domain(function.opset_import)}
        inner = _entered(outer, body, sources, values)
        nodes = renamed(inner.nodes, dict.fromkeys(actual.keys() - sources, ""))
        frame = replace(inner.frame, opsets=opsets)
        yield _called(replace(inner, frame=frame, nodes=nodes, types=types), {}, run)
    elif any(subgraphs(node)):
        yield from _trips(outer, node, values, run)


def _trips(
    outer: EditableModel, node: NodeProto, values: Mapping[str, Value], run: RunModel
) -> Iterator[Call]:
    attributes = {a.name: helper.get_attribute_value(a) for a in node.attribute}
    given = max((at + 1 for at, name in enumerate(node.input) if name), default=0)
    operands = [_value_of(name, outer, values) for name in node.input[:given]]
    branch = "then_branch" if node.op_type == "If" and operands[0].item() else "else_branch"
    is_batched = node.op_type == "Scan" and outer.frame.opsets[""].version < 9
    if is_batched or node.op_type not in ("If", "Loop", "Scan", "SequenceMap"):
        raise UnsupportedError(f"the body of {node_label(node)} cannot be cut out")
    body = attributes[branch if node.op_type == "If" else "body"]
    inner = _entered(outer, body, {name: name for name in free_names(body)}, values)
    formals = [x.name for x in body.input if x.name not in initializer_names(body)]

    def trip(*arguments: Value) -> Call:
        return _called(inner, dict(zip(formals, arguments, strict=True)), run)

    if node.op_type == "If":
        yield trip()
    elif node.op_type == "SequenceMap":
        for index in range(len(operands[0])):
            yield trip(*(x[index] if isinstance(x, list) else x for x in operands))
    elif node.op_type == "Loop":
        count, condition, *carried = [*operands, None, None][: max(2, len(operands))]
        # Some bodies declare their counter and their condition as vectors of one element.
        shapes = [[1] * len(x.type.tensor_type.shape.dim) for x in body.input[:2]]
        for index in itertools.count() if count is None else range(count.item()):
            if condition is not None and not condition.item():
                return
            counter, true = np.full(shapes[0], index, np.int64), np.ones(shapes[1], bool)
            yield (call := trip(counter, true, *carried))
            condition, *carried = (call[1][name] for name in inner.outputs[: 1 + len(carried)])
    else:
        count = attributes["num_scan_inputs"]
        carried, scanned = operands[:-count], operands[-count:]
        axes = attributes.get("scan_input_axes", [0] * count)
        backward = attributes.get("scan_input_directions", [0] * count)
        ways = zip(scanned, axes, backward, strict=True)
        rows = [np.moveaxis(x, axis, 0)[:: -1 if back else 1] for x, axis, back in ways]
        for index in range(len(rows[0])):
            yield (call := trip(*carried, *(x[index, ...].copy() for x in rows)))
            carried = [call[1][name] for name in inner.outputs[: len(carried)]]


def _value_of(name: str, outer: EditableModel, values: Mapping[str, Value]) -> Value:
    if name in outer.frame.sparse and name not in outer.leaves:
        return decode_sparse_tensor(outer.frame.sparse[name])
    return values.get(name)


def _entered(
    outer: EditableModel, body: GraphProto, sources: Mapping[str, str], values: Mapping[str, Value]
) -> EditableModel:
    """`sources` gives the outer name of each value that the body takes from outside."""
    nodes, leaves, roles = take_constants(body)
    literals = makers_of(node for node in outer.nodes if node.op_type == "Constant")
    for name, source in sources.items():
        leaves[name] = _value_of(source, outer, values)
        roles[name] = (
            "initializer" if source in outer.frame.sparse or source in literals else "input"
        )
        if source in outer.leaves:
            roles[name] = outer.roles[source]
    frame = replace(outer.frame, sparse={t.values.name: t for t in body.sparse_initializer})
    outputs = tuple(value.name for value in body.output)
    return replace(outer, frame=frame, nodes=nodes, outputs=outputs, leaves=leaves, roles=roles)


def _called(body: EditableModel, arguments: Mapping[str, Value], run: RunModel) -> Call:
    """What a body only passes on is no output of its model."""
    made = makers_of(body.nodes)
    outputs = tuple(name for name in dict.fromkeys(body.outputs) if name in made)
    call = replace(body, outputs=outputs).with_leaves(arguments, "input")
    passed = {name: _value_of(name, call, call.leaves) for name in body.outputs if name not in made}
    call = call.pruned()
    computed = run(call.as_model(), call.feeds) if outputs else ()
    return call, passed | dict(zip(outputs, computed, strict=True))
