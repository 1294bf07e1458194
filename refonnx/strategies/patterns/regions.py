"""A piece of someone's model as a pattern: its nodes and settings, scaled down, without weights."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from refonnx.graph.editable import take_constants
from refonnx.graph.frame import Frame
from refonnx.graph.walk import operator_of
from refonnx.strategies.options import Region
from refonnx.strategies.rulebook import rules
from refonnx.values.dtypes import (
    BOOL,
    FLOAT32,
    Array,
    DType,
    Value,
    code_of,
    dtype_name,
    is_float,
)

MOST_LITERALS = 8  # A constant with more elements is taken for weights.
SMALL = 8  # Sizes up to this stay.
_ENDLESS = 2**30  # From here, a number is no size but an end that Slice clamps.
_SIZE_ATTRIBUTES = ("split", "group", "starts", "ends", "shape", "hidden_size", "output_shape")


class _Unwritable(Exception):
    """The region has a subgraph, a sequence, or something else that patterns cannot hold."""


def scaled_forms(model: ModelProto, feeds: Mapping[str, Value]) -> list[Region]:
    """The model as patterns, from the smallest to its own size. Scaling may break any of them."""
    nodes, constants, _ = take_constants(model.graph)
    leaves = {**constants, **feeds}
    if not all(isinstance(x, np.ndarray) for x in leaves.values()):
        return []
    floats = Counter(x.dtype for x in leaves.values() if is_float(x.dtype) and x.itemsize > 1)
    dtype = floats.most_common(1)[0][0] if floats else FLOAT32
    literal = {name for name, x in leaves.items() if _is_setting(x, fed=name in feeds)}
    sizes = {size for x in leaves.values() for size in x.shape}
    sizes.update(
        abs(int(n)) for k in literal if leaves[k].dtype == np.int64 for n in leaves[k].flat
    )
    outputs, opset = [x.name for x in model.graph.output], Frame.of(model).opsets[""].version
    texts = []
    for scaled in reversed(scalings(sizes)):
        writer = _Writer(dtype, scaled)
        try:
            declared = {k: writer.leaf(k, x, literal=k in literal) for k, x in leaves.items()}
            body = "  ".join(map(writer.node, nodes))
        except _Unwritable:
            return []
        inputs = ", ".join(declared.pop(name) for name in feeds if name not in literal)
        results, stored = ", ".join(map(writer.name, outputs)), ", ".join(declared.values())
        texts.append(f"region ({inputs}) => ({results}) <{stored}> {{ {body} }}".replace(" <>", ""))
    return [Region(text, opset, dtype_name(dtype)) for text in dict.fromkeys(texts)]


def _is_setting(x: Array, *, fed: bool) -> bool:
    return x.size <= MOST_LITERALS and (not fed or (x.dtype == np.int64 and x.ndim <= 1))


def scalings(sizes: Iterable[int]) -> list[dict[int, int]]:
    """Ever smaller sizes in place of the large ones, beginning with no change.

    A size is divided together with its multiples, so that 768 stays 12 heads of 64, as 4 of 4.
    """
    steps = [{size: size for size in sorted(sizes) if SMALL < size < _ENDLESS}]
    for size in steps[0]:
        if (now := steps[-1][size]) > SMALL:
            divisors = (d for d in range(SMALL // 2, 2 * SMALL) if now % d == 0)
            target = next(divisors, SMALL + 1)
            steps.append({k: n if n % now else n // now * target for k, n in steps[-1].items()})
    return steps


@dataclass(slots=True)
class _Writer:
    """No name of the model gets into the text, where it could be read as something else."""

    dtype: DType
    scaled: Mapping[int, int]
    _names: dict[str, str] = field(default_factory=lambda: {"": "_"})

    def name(self, name: str) -> str:
        return self._names.setdefault(name, f"v{len(self._names)}")

    def size(self, number: int) -> int:
        return self.scaled.get(abs(number), abs(number)) * (-1 if number < 0 else 1)

    def leaf(self, name: str, x: Array, *, literal: bool) -> str:
        head = f"{self._type(x, literal=literal)} {self.name(name)}"
        spellable = x.dtype in (self.dtype, FLOAT32, BOOL) or x.dtype.kind in "iu"
        return f"{head} = {self._elements(x)}" if literal and spellable else head

    def _type(self, x: Array, *, literal: bool) -> str:
        kind = TensorProto.DataType.Name(code_of(x.dtype)).lower().replace("float", "float32")
        kind = "float" if x.dtype == self.dtype else re.sub(r"32(?=\d)", "", kind)
        return f"{kind}[{','.join(str(n if literal else self.size(n)) for n in x.shape)}]"

    def _elements(self, x: Array) -> str:
        convert: Any = self.size if x.dtype == np.int64 else int if x.dtype.kind in "iub" else float
        return "{" + ",".join(repr(convert(number)) for number in x.ravel().tolist()) + "}"

    def node(self, node: NodeProto) -> str:
        if (operator := operator_of(node)) not in rules():
            raise _Unwritable
        values = ((a.name, helper.get_attribute_value(a)) for a in node.attribute)
        settings = ", ".join(f"{k}={self._attribute(k, v)}" for k, v in values if v != [])
        # A result that is left out still needs a name of its own.
        outputs = ", ".join(self.name(x or f"\0{len(self._names)}") for x in node.output)
        inputs = ", ".join(map(self.name, node.input))
        return f"{outputs} = {operator}<{settings}>({inputs})".replace("<>", "")

    def _attribute(self, name: str, value: Any) -> str:
        if isinstance(value, list):
            return f"[{','.join(self._attribute(name, item) for item in value)}]"
        if name == "to" and value == code_of(self.dtype):
            return "float"
        if isinstance(value, int | float):
            return repr(self.size(int(value)) if name in _SIZE_ATTRIBUTES else value)
        if isinstance(value, bytes) and re.fullmatch(rb"[\w ,>-]*", value):
            return f'"{value.decode()}"'
        if isinstance(value, TensorProto) and (x := numpy_helper.to_array(value)).size == 1:
            return f"{self._type(x, literal=True)} {self._elements(x)}"
        raise _Unwritable
