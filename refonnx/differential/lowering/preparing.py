"""A model in a form whose nodes can be converted one by one."""

from collections.abc import Iterable, Iterator

from onnx import GraphProto, ModelProto, NodeProto

from refonnx.errors import UnsupportedError
from refonnx.graph.build import lowest_ir_version
from refonnx.graph.walk import all_nodes, all_subgraphs, initializer_names, operator_of

CONTROL_FLOW = ("If", "Loop", "Scan")


class Names:
    """Hands out names that are not taken."""

    def __init__(self, taken: Iterable[str]) -> None:
        self._taken = set(taken)

    def like(self, wanted: str) -> str:
        name, count = wanted, 1
        while name in self._taken:
            name = f"{wanted}_{(count := count + 1)}"
        self._taken.add(name)
        return name


def value_names(graph: GraphProto) -> Iterator[str]:
    for each in (graph, *all_subgraphs(graph.node)):
        yield from (info.name for info in each.input)
        yield from initializer_names(each)
        yield from (name for node in each.node for name in node.output)


def is_control_flow(node: NodeProto) -> bool:
    return operator_of(node) in CONTROL_FLOW


def prepared(model: ModelProto, fed: Iterable[str], opset: int | None = None) -> ModelProto:
    """Its functions are inlined, and each node has a name of its own. `model` is used up."""
    import onnx.inliner
    import onnx.version_converter

    if model.functions:
        model = onnx.inliner.inline_local_functions(model, convert_version=True)
    if opset is not None:
        try:
            model = onnx.version_converter.convert_version(model, opset)
        except (RuntimeError, onnx.version_converter.ConvertError) as error:
            cause = f"this type needs opset {opset}, and onnx cannot convert the model to it"
            raise UnsupportedError(f"{cause}: export it for that opset\n  {error}") from error
    if model.ir_version < 4:  # Every initializer had to be an input then, and is a constant now.
        constants = initializer_names(model.graph).difference(fed)
        for at in reversed(range(len(model.graph.input))):
            if model.graph.input[at].name in constants:
                del model.graph.input[at]
    model.ir_version = max(model.ir_version, lowest_ir_version({"": opset or 1}))
    nodes, seen = list(all_nodes(model.graph.node)), {""}
    names = Names(node.name for node in nodes)
    for node in nodes:
        if node.name in seen:
            node.name = names.like(next(filter(None, node.output), node.op_type))
        seen.add(node.name)
    return model
