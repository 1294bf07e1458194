"""What a graph or a function body is compiled with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from onnx import FunctionProto, NodeProto

from refonnx.errors import LimitError
from refonnx.graph.walk import FunctionKey
from refonnx.ops.core.registry import Registry
from refonnx.runtime.limits import MAX_NESTING
from refonnx.values.dtypes import Array
from refonnx.values.external import ExternalData


@dataclass(slots=True)
class Compiler:
    """What stays the same throughout a graph or a function body."""

    registries: Sequence[Registry]
    kernels: bool
    unrounded: bool
    external: ExternalData | None
    opsets: dict[str, int] = field(default_factory=dict)
    local_functions: dict[FunctionKey, FunctionProto] = field(default_factory=dict)
    depth: int = 0
    path: str = ""  # the outputs of the nodes around it, which tell it from others like it
    passed_bytes: list[int] = field(default_factory=lambda: [0])  # shared with nested ones
    # Ignore declared types and shapes, and let an operator take the types of its newest version.
    lenient: bool = False
    replaced: Mapping[str, Array] = field(default_factory=dict)  # initializers of the main graph

    def nested(self, node: NodeProto, **changes: Any) -> "Compiler":
        """For a subgraph of `node`, or the function that it calls."""
        if self.depth >= MAX_NESTING:
            raise LimitError(f"graphs are nested deeper than the limit of {MAX_NESTING}")
        path = f"{self.path}{next(filter(None, node.output), '')}/"
        return replace(self, depth=self.depth + 1, path=path, **changes)
