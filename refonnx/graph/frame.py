"""What a model hands down to each smaller one that is made from its nodes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from onnx import ModelProto, NodeProto, OperatorSetIdProto, SparseTensorProto

from refonnx.graph.walk import Functions, callee, index_functions, through_functions
from refonnx.ops.core.registry import canonical_domain
from refonnx.ops.core.schemas import signature_of


@dataclass(frozen=True, slots=True)
class Frame:
    name: str
    ir_version: int
    opsets: Mapping[str, OperatorSetIdProto]
    functions: Functions
    sparse: Mapping[str, SparseTensorProto]

    @classmethod
    def of(cls, model: ModelProto) -> Self:
        # A function's body may use a domain that only the function imports.
        inner = opsets_by_domain(entry for f in model.functions for entry in f.opset_import)
        opsets = inner | opsets_by_domain(model.opset_import)
        sparse = {tensor.values.name: tensor for tensor in model.graph.sparse_initializer}
        name = model.graph.name or "graph"
        return cls(name, model.ir_version, opsets, index_functions(model.functions), sparse)

    def schema(self, node: NodeProto) -> Any:
        """The node's schema, if it has one."""
        domain = canonical_domain(node.domain)
        opset = self.opsets.get(domain)
        signature = signature_of(domain, node.op_type, opset.version) if opset else None
        return signature.schema if signature else None

    def model_of(self, nodes: Sequence[NodeProto], names: Iterable[str]) -> ModelProto:
        """The nodes, the functions and opsets that they use, and the sparse tensors in `names`."""
        model = ModelProto(ir_version=self.ir_version)
        model.graph.name = self.name
        model.graph.node.extend(nodes)
        model.graph.sparse_initializer.extend(self.sparse[x] for x in names if x in self.sparse)
        used = {callee(node) for node, _ in through_functions(nodes, self.functions)}
        model.functions.extend(function for key, function in self.functions.items() if key in used)
        domains = {"", *(domain for domain, _, _ in used)}
        model.opset_import.extend(entry for name, entry in self.opsets.items() if name in domains)
        return model


def opsets_by_domain(imports: Iterable[OperatorSetIdProto]) -> dict[str, OperatorSetIdProto]:
    """Of several imports of one domain, the highest counts."""
    opsets: dict[str, OperatorSetIdProto] = {}
    for entry in imports:
        domain = canonical_domain(entry.domain)
        opsets[domain] = max(opsets.get(domain, entry), entry, key=lambda x: x.version)
    return opsets
