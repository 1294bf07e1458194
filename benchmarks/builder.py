"""ONNX nodes from Python expressions: `g.Relu(x @ w + 1.0)`."""

from dataclasses import dataclass
from functools import partial
from itertools import count

import numpy as np
from onnx import helper, numpy_helper


def _binary(operator):
    def forward(a, b):
        return a.builder.node(operator, a, b)

    def reflected(b, a):
        return b.builder.node(operator, a, b)

    return forward, reflected


@dataclass(frozen=True)
class Value:
    builder: "Builder"
    name: str

    __array_ufunc__ = None  # so that `array + value` comes here
    __add__, __radd__ = _binary("Add")
    __sub__, __rsub__ = _binary("Sub")
    __mul__, __rmul__ = _binary("Mul")
    __truediv__, __rtruediv__ = _binary("Div")
    __matmul__, __rmatmul__ = _binary("MatMul")
    __lt__, __gt__ = _binary("Less")

    def slice(self, axis, start, end=2**31 - 1):
        return self.builder.Slice(self, [start], [end], [axis])


class Builder:
    """Every operator is a method. Numbers and arrays become initializers, floats as float32."""

    def __init__(self, prefix=""):
        self.nodes, self.initializers, self._prefix, self._ids = [], [], prefix, count()

    def __getattr__(self, operator):
        if not operator[0].isupper():
            raise AttributeError(operator)
        return partial(self.node, operator)

    def fresh(self, hint):
        return Value(self, f"{self._prefix}{hint}_{next(self._ids)}")

    def constant(self, x):
        x, value = np.asarray(x), self.fresh("constant")
        x = x.astype(np.float32) if x.dtype == np.float64 else x
        self.initializers.append(numpy_helper.from_array(x, value.name))
        return value

    def node(self, operator, *operands, outputs=1, **attributes):
        read = [
            "" if x is None else (x if isinstance(x, Value) else self.constant(x)).name
            for x in operands
        ]
        made = [self.fresh(operator) for _ in range(outputs)]
        names = [value.name for value in made]
        self.nodes.append(helper.make_node(operator, read, names, names[0], **attributes))
        return made[0] if outputs == 1 else made

    def body(self, function, takes, gives):
        """A subgraph. `takes` and `gives` hold an element type and a shape for each value."""
        outer, self.nodes = self.nodes, []
        inputs = [self.fresh("state") for _ in takes]
        declared = [
            [helper.make_tensor_value_info(x.name, *t) for x, t in zip(values, types, strict=True)]
            for values, types in ((inputs, takes), (function(*inputs), gives))
        ]
        inner, self.nodes = self.nodes, outer
        return helper.make_graph(inner, self.fresh("body").name, *declared)
