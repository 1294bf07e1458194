"""A sound backend for every type, and the same backend with a bug.

A bug is planted by rewriting whatever model the backend is given, on its way to onnxruntime. So it
also fires in a part that is replayed, and all other nodes keep a real runtime's rounding.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import TensorProto, helper

from benchmarks.builder import Builder, Value
from benchmarks.precisions import FLOATS, graphs_in, retype
from refonnx.backends.adapters import onnxruntime

FLOAT, BFLOAT16 = TensorProto.FLOAT, TensorProto.BFLOAT16
HALVES = (TensorProto.FLOAT16, BFLOAT16)
QDQ = ("QuantizeLinear", "DequantizeLinear")


def always(site):
    return True


@dataclass(frozen=True)
class Bug:
    # An operator, or a chain in which each reads the last, with a star on the one that goes wrong.
    # As in a real fusion, QDQ nodes may lie between, and no inner value may be a graph output.
    pattern: str
    networks: str  # where it is tried
    instead: Callable  # from the `Site` to the node's first result
    types: tuple[str, ...] = (*FLOATS, "int8")
    when: Callable = always
    gives: int | None = None  # a wrong element type


def element_types(model):
    types = {}
    for graph in graphs_in(onnx.shape_inference.infer_shapes(model).graph):
        values = (*graph.input, *graph.value_info, *graph.output)
        types |= {value.name: value.type.tensor_type.elem_type for value in values}
        types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    return types


def sound(model, feeds):
    """onnxruntime. It lacks bfloat16, so that runs in float32 with a rounding after each node."""
    types = element_types(model)
    if BFLOAT16 not in types.values():
        return onnxruntime.run(model, feeds)
    wide = onnx.ModelProto()
    wide.CopyFrom(model)
    for graph in reversed(list(graphs_in(retype(wide, BFLOAT16, FLOAT).graph))):
        nodes = []
        for node in graph.node:
            nodes.append(node)
            for index, name in enumerate(node.output):
                if types.get(name) == BFLOAT16:
                    node.output[index] = f"{name}/wide"
                    nodes.append(_cast(f"{name}/wide", f"{name}/narrow", BFLOAT16))
                    nodes.append(_cast(f"{name}/narrow", name, FLOAT))
        _set_nodes(graph, nodes)
    fed = {k: x.astype(np.float32) if types[k] == BFLOAT16 else x for k, x in feeds.items()}
    return [
        y.astype(FLOATS["bfloat16"]) if types[output.name] == BFLOAT16 else y
        for output, y in zip(model.graph.output, onnxruntime.run(wide, fed), strict=True)
    ]


def _cast(source, target, to):
    return helper.make_node("Cast", [source], [target], to=to)


def _set_nodes(graph, nodes):
    copies = onnx.GraphProto(node=nodes)
    del graph.node[:]
    graph.node.extend(copies.node)


class Site(Builder):
    """One place where a bug fires. Half-precision operands come in float32."""

    def __init__(self, model, graph, chain, faulty, types):
        super().__init__(f"{faulty.output[0]}/")
        self.model, self.graph, self.chain, self.faulty = model, graph, chain, faulty
        self.in_body, self.other_results = graph.name != model.graph.name, []
        # A body declares its types, so the node that holds it keeps them.
        self._types = {} if any(a.HasField("g") for a in faulty.attribute) else types

    def value(self, name):
        value = Value(self, name) if name else None
        return self.Cast(value, to=FLOAT) if self._types.get(name) in HALVES else value

    def x(self, index, of=None):
        """An operand of the faulty node, or of the chain's node number `of`."""
        return self.value((self.faulty if of is None else self.chain[of]).input[index])

    def same(self, *operands, **attributes):
        """The node itself, with these leading operands and attributes in place of its own."""
        node = self.faulty
        kept = {a.name: helper.get_attribute_value(a) for a in node.attribute}
        operands = (*operands, *map(self.value, node.input[len(operands) :]))
        made = self.node(node.op_type, *operands, outputs=len(node.output), **kept | attributes)
        first, *self.other_results = made if isinstance(made, list) else [made]
        return first

    def maker(self, name):
        return next((node for node in self.graph.node if name in node.output), None)

    def weights(self, name):
        """The initializer behind a value, quantised or not."""
        while (maker := self.maker(name)) and maker.op_type in QDQ:
            name = maker.input[0]
        stored = (*self.graph.initializer, *self.model.graph.initializer)
        return next((tensor for tensor in stored if tensor.name == name), None)

    def before(self):
        nodes = list(self.graph.node)
        return nodes[: [node.output for node in nodes].index(self.faulty.output)]


def _chains(graph, operators):
    readers, exposed = defaultdict(list), {output.name for output in graph.output}
    for node in graph.node:
        for name in set(node.input) - exposed:
            readers[name].append(node)

    def following(node, operator):
        for reader in readers[node.output[0]] if node.output[0] else ():
            if reader.op_type == operator:
                yield reader
            elif reader.op_type in QDQ:
                yield from following(reader, operator)

    chains = [[node] for node in graph.node if node.op_type == operators[0]]
    for operator in operators[1:]:
        chains = [[*chain, node] for chain in chains for node in following(chain[-1], operator)]
    return chains


def sites(model, bug, types=None):
    """Where the bug fires, bodies before the graphs that hold them."""
    words, found = bug.pattern.split(), {}
    star = next((index for index, word in enumerate(words) if word[0] == "*"), 0)
    for graph in reversed(list(graphs_in(model.graph))):
        for chain in _chains(graph, [word.lstrip("*") for word in words]):
            site = Site(model, graph, chain, chain[star], types or {})
            if bug.when(site):
                found.setdefault(site.faulty.output[0], site)
    return list(found.values())


def faulty(model, feeds, bug):
    planted, types = onnx.ModelProto(), element_types(model)
    planted.CopyFrom(model)
    rewrites = defaultdict(dict)
    for site in sites(planted, bug, types):
        results = [bug.instead(site), *site.other_results]
        for result, name in zip(results, site.faulty.output, strict=True):
            if name:
                site.nodes.append(_cast(result.name, name, bug.gives or types.get(name) or FLOAT))
        rewrites[id(site.graph)][site.faulty.output[0]] = site
    for here in rewrites.values():
        graph = next(iter(here.values())).graph
        graph.initializer.extend(tensor for site in here.values() for tensor in site.initializers)
        parts = (here[n.output[0]].nodes if n.output[0] in here else [n] for n in graph.node)
        _set_nodes(graph, [node for part in parts for node in part])
    if bug.gives and rewrites:
        for output in planted.graph.output:
            output.ClearField("type")
    return sound(planted, feeds)
