"""What compiling a node gave, kept for the next node like it in any model.

A fuzzer loads thousands of models made of the same few operators and types.
"""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from onnx import AttributeProto, NodeProto

from refonnx.ops.registry import Kernel, Operator
from refonnx.ops.signature import TypeKey
from refonnx.runtime.plan import Call

_MOST_KEPT = 4096
_LONGEST_ATTRIBUTE = 256  # bytes
# Tensors and graphs are large, and may refer to a file or to an outer scope.
_PLAIN = frozenset(
    getattr(AttributeProto, kind + plural)
    for kind in ("INT", "FLOAT", "STRING")
    for plural in ("", "S")
)


class Binding(NamedTuple):
    """A step without its names. It holds no part of the model that it was made for."""

    version: int
    call: Call
    operator: Operator
    kernels: Sequence[Kernel]
    attributes: dict[str, Any]
    results: Sequence[TypeKey | None]


_kept: dict[Hashable, Binding] = {}
recall = _kept.get


def keep(key: Hashable, binding: Binding) -> None:
    if len(_kept) >= _MOST_KEPT:
        _kept.clear()  # One atomic step, so threads need no lock.
    _kept[key] = binding


def attributes_key(node: NodeProto) -> tuple[bytes, ...] | None:
    """None if an attribute is one that no other node is likely to have."""
    parts = []
    for attribute in node.attribute[:]:
        if attribute.type not in _PLAIN:
            return None
        parts.append(attribute.SerializeToString())
        if len(parts[-1]) > _LONGEST_ATTRIBUTE:
            return None
    return tuple(parts)
