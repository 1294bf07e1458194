"""Moves that get inside If, Loop, Scan, SequenceMap and the model's own functions."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice

import numpy as np
from onnx import GraphProto, NodeProto, helper

from refonnx.differential.shrink.draft import Draft, copy_of, live_nodes, take_constants
from refonnx.differential.shrink.nodes import renamed
from refonnx.differential.shrink.search import Move, State
from refonnx.errors import RefOnnxError
from refonnx.runtime.functions import all_nodes, callee, index_functions, instantiate
from refonnx.runtime.order import free_names, subgraphs
from refonnx.values.dtypes import Value

MOST_TRIPS = 32


def entered(state: State) -> Iterator[Move]:
    """A body as a model of its own, on the values of one of its calls."""
    functions = index_functions(state.draft.frame.functions)
    holders = [n for n in state.draft.nodes if callee(n) in functions or any(subgraphs(n))]
    values = state.values() if holders else {}
    for node in holders:
        if function := functions.get(callee(node)):
            calls = iter([_call(state.draft, node, instantiate(function, node.attribute), values)])
        else:
            calls = _trips(state, node, values)
        for trip, draft in enumerate(islice(calls, MOST_TRIPS)):
            made = {name for inner in draft.nodes for name in inner.output}
            outputs = tuple(name for name in dict.fromkeys(draft.outputs) if name in made)
            yield (node.SerializeToString(), trip), replace(draft, outputs=outputs)


def _as_draft(outer: Draft, body: GraphProto, given: Mapping[str, Value]) -> Draft:
    nodes, leaves, roles = take_constants(body)
    outputs = tuple(value.name for value in body.output)
    leaves |= given
    roles |= dict.fromkeys(given, "input")
    return replace(outer, nodes=tuple(nodes), outputs=outputs, leaves=leaves, roles=roles)


def _keeping_constants(draft: Draft, outer: Draft, sources: Mapping[str, str]) -> Draft:
    roles = {name: outer.roles[at] for name, at in sources.items() if at in outer.leaves}
    return replace(draft, roles={**draft.roles, **roles})


def _call(outer: Draft, node: NodeProto, body: GraphProto, values: Mapping[str, Value]) -> Draft:
    formals = [value.name for value in body.input]
    sources = {formal: name for formal, name in zip(formals, node.input, strict=False) if name}
    draft = _as_draft(outer, body, {formal: values[name] for formal, name in sources.items()})
    omitted = {formal: "" for formal in formals if formal not in sources}
    # A function has names of its own, so what is known of the caller's does not apply.
    draft = replace(draft, nodes=tuple(renamed(draft.nodes, omitted)), types={})
    return _keeping_constants(draft, outer, sources)


def _trips(state: State, node: NodeProto, values: Mapping[str, Value]) -> Iterator[Draft]:
    attributes = {a.name: helper.get_attribute_value(a) for a in node.attribute}
    operands: list[Value] = [values.get(name) for name in node.input]
    branch = "then_branch" if node.op_type == "If" and operands[0].item() else "else_branch"
    body = attributes.get(branch) or next(subgraphs(node))

    def trip(*arguments: Value) -> Draft:
        captured = {name: name for name in free_names(body)}
        given = dict(zip((value.name for value in body.input), arguments, strict=True))
        draft = _as_draft(state.draft, body, {name: values[name] for name in captured} | given)
        return _keeping_constants(draft, state.draft, captured)

    def results(draft: Draft) -> list[Value]:
        computed = state.values(replace(draft, outputs=tuple(dict.fromkeys(draft.outputs))))
        return [computed[name] for name in draft.outputs]

    try:
        if node.op_type == "If":
            yield trip()
        elif node.op_type == "SequenceMap":
            for index in range(len(operands[0])):
                yield trip(*(x[index] if isinstance(x, list) else x for x in operands))
        elif node.op_type == "Loop":
            count, going, *carried = operands
            going = np.array(True) if going is None else going
            for index in range(MOST_TRIPS if count is None else count.item()):
                if not going.item():
                    return
                yield (draft := trip(np.array(index, np.int64), going, *carried))
                going, *carried = results(draft)[: 1 + len(carried)]
        elif node.op_type == "Scan" and state.draft.schema(node).since_version > 8:
            count = attributes["num_scan_inputs"]
            carried, scanned = operands[:-count], operands[-count:]
            axes = attributes.get("scan_input_axes", [0] * count)
            backward = attributes.get("scan_input_directions", [0] * count)
            ways = zip(scanned, axes, backward, strict=True)
            rows = [np.moveaxis(x, axis, 0)[:: -1 if back else 1] for x, axis, back in ways]
            for items in zip(*rows, strict=True):
                yield (draft := trip(*carried, *map(np.array, items)))
                carried = results(draft)[: len(carried)]
    except RefOnnxError:  # The body cannot stand alone.
        return


def hollowed(state: State) -> Iterator[Move]:
    """For a failure that needs its If or Loop: one node of a body becomes an Identity."""
    for index, node in enumerate(state.draft.nodes):
        for which, body in enumerate(_bodies(node)):
            for position, inner in enumerate(body.node):
                if inner.op_type == "Identity" or len(inner.output) != 1:
                    continue
                for operand in dict.fromkeys(filter(None, inner.input)):
                    plain = copy_of(node)
                    graph = _bodies(plain)[which]
                    graph.node[position].CopyFrom(
                        helper.make_node("Identity", [operand], inner.output)
                    )
                    _prune(graph)
                    yield (inner.output[0], operand), state.draft.with_node(index, plain)


def _bodies(node: NodeProto) -> list[GraphProto]:
    return [graph for inner in all_nodes([node]) for graph in subgraphs(inner)]


def _prune(graph: GraphProto) -> None:
    nodes, needed = live_nodes(map(copy_of, graph.node), (value.name for value in graph.output))
    del graph.node[:], graph.value_info[:]
    graph.node.extend(nodes)
    for tensor in [tensor for tensor in graph.initializer if tensor.name not in needed]:
        graph.initializer.remove(tensor)


def loosened(state: State) -> Iterator[Move]:
    """Bodies that declare no lengths, so that the values passed to them can shrink."""
    for index, node in enumerate(state.draft.nodes):
        loose = copy_of(node)
        for graph in _bodies(loose):
            del graph.value_info[:]
            for value in (*graph.input, *graph.output):
                for dim in value.type.tensor_type.shape.dim:
                    dim.Clear()
        if loose != node:
            yield index, state.draft.with_node(index, loose)
