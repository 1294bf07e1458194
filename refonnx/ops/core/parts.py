"""How a fused operator says what it is made of: it calls standard operators by name.

In a plain run a part is only a call, and nothing is rounded between parts. The judge runs each
part as a node of its own, so the fused operator inherits their budgets and open points.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from refonnx.ops.core.context import CURRENT_RUN
from refonnx.ops.core.registry import BUILT_IN, Kernel, Operator, find
from refonnx.ops.core.schemas import signature_of
from refonnx.ops.core.signature import Signature
from refonnx.values.dtypes import Value, dtype_of

_OPSET = 24  # the newest that every supported onnx has


class Part(NamedTuple):
    operator: Operator
    kernels: Sequence[Kernel]
    signature: Signature
    attributes: dict[str, Any]  # as a node has them, defaults included


def part(name: str, *operands: Value, **attributes: Any) -> Any:
    """The standard operator `name`, on floats of any width. An attribute of None is left out."""
    standard, call = _standard(name)
    given = attributes and {key: value for key, value in attributes.items() if value is not None}
    if (hook := CURRENT_RUN.get().part_hook) is None:
        return call(*operands, **given)
    return hook(standard._replace(attributes=standard.attributes | given), operands)


def scaled(name: str, x: Value, alpha: float, beta: float) -> Any:
    """alpha * name(beta * x)."""
    return part("Mul", np.asarray(alpha), part(name, part("Mul", np.asarray(beta), x)))


@cache
def _standard(name: str) -> tuple[Part, Callable[..., Any]]:
    signature = signature_of("", name, _OPSET)
    assert signature is not None
    operator, kernels = find([BUILT_IN], "", name, _OPSET, signature.version)
    assert operator is not None
    known = signature.defaults | {"version": signature.version}
    if operator.typed_by in known:
        code = known[operator.typed_by]
        known[operator.typed_by] = dtype_of(code) if code else None
    taken = (operator.parameters.attributes | operator.parameters.supplied) & known.keys()
    call = partial(operator.function, **{key: known[key] for key in taken})
    return Part(operator, kernels, signature, signature.defaults), call
