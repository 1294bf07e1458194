"""Linear quantisation, and codes packed into words."""

import math

import numpy as np

from refonnx.ops.standard.gguf import FORMATS
from refonnx.ops.standard.packing import pack
from refonnx.strategies.arrays import ANY, FINITE, SCALE, Values, draw_indices
from refonnx.strategies.node_builder import NodeBuilder
from refonnx.strategies.rulebook import OUTPUT, rule
from refonnx.strategies.shapes import Dims, draw_shape, draw_size, replaced
from refonnx.values.dtypes import FLOAT32, INT32, is_float, is_integer

_ZERO = Values(0, 0)


def _granularity(n: NodeBuilder, shape: Dims) -> Dims:
    """Draw `axis` and `block_size`, and return the shape of the scale."""
    if not (n.takes("axis") and shape and all(shape) and n.chance(0.5)):
        return ()
    axis = n.axis(len(shape))
    if not (n.takes("block_size") and n.chance(0.4)):
        return (shape[axis],)
    block = n.choices.pick([size for size in (2, 1, 3, 4, 16) if size <= shape[axis]])
    n.set(block_size=block)
    return replaced(shape, axis, -(-shape[axis] // block))


@rule("QuantizeLinear", weight=1.5)
def quantize(n: NodeBuilder) -> None:
    layout = _granularity(n, n.tensor(0, values=ANY if n.open_point(0.3) else FINITE))
    if not n.open_point(0.3):
        n.type_of(1, lambda dtype: dtype == (n.dtype if is_float(n.dtype) else FLOAT32))
    n.tensor(1, layout, Values(1, 4) if n.type_of(1) == INT32 else SCALE)
    target = n.type_of(2)
    if n.takes("output_dtype") and n.chance(0.3):
        n.set(output_dtype=target)
    elif target != np.uint8 or n.chance(0.7):
        n.tensor(2, layout, ANY if is_integer(target) else _ZERO)
    if n.takes("precision") and n.open_point(0.1):
        n.set(precision=FLOAT32)


@rule("DequantizeLinear", weight=1.5)
def dequantize(n: NodeBuilder) -> None:
    layout = _granularity(n, n.tensor(0))
    n.tensor(1, layout, SCALE)
    n.maybe(2, layout, ANY if is_integer(n.dtype) and n.dtype != INT32 else _ZERO)
    if n.takes("output_dtype") and (n.type_of(1).itemsize == 1 or n.chance(0.3)):
        n.set(output_dtype=n.result_type())


@rule("DynamicQuantizeLinear")
def dynamic_quantize(n: NodeBuilder) -> None:
    if n.open_point(0.2):
        n.tensor(0)
    else:
        n.tensor(0, values=FINITE if n.undefined else Values(-1e4, 1e4), least=1)


def _grouping(n: NodeBuilder) -> tuple[dict[str, int], int]:
    """Draw how codes are packed. Return those attributes, and the highest code."""
    if n.chance(0.4):
        radix = n.choices.pick((3, 2, 5, 10, 256))
        return {"radix": radix, "group_size": n.choices.integer(1, 5)}, radix - 1
    bits = n.choices.integer(1, 8)
    return {"bits": bits}, 2**bits - 1


@rule("Pack", weight=0.5)
def pack_codes(n: NodeBuilder) -> None:
    grouping, highest = _grouping(n)
    n.axis(len(n.tensor(0, values=Values(0, highest), ranks=(1, 3))))
    n.set(**grouping, output_type=n.result_type())


@rule("Unpack", weight=0.5)
def unpack_codes(n: NodeBuilder) -> None:
    grouping, highest = _grouping(n)
    codes = draw_indices(n.choices, draw_shape(n.choices, (1, 3)), 0, highest).astype(np.uint8)
    axis = n.axis(codes.ndim)
    n.exactly(0, pack(codes, axis=axis, output_type=n.dtype, **grouping), shapes=False)
    n.exactly(1, codes.shape[axis])
    n.set(**grouping)


@rule("DequantizePacked", typed_by=OUTPUT, weight=0.3)
def dequantize_packed(n: NodeBuilder) -> None:
    name = n.choices.pick(list(FORMATS))
    elements, size, _ = FORMATS[name]
    shape = (*draw_shape(n.choices, (0, 1), 1, 2), elements * draw_size(n.choices, 1, 2))
    # A byte below 64 cannot make a scale infinite or NaN.
    highest = 255 if n.graph.special and n.chance(0.5) else 63
    data = draw_indices(n.choices, (math.prod(shape) // elements * size,), 0, highest)
    n.exactly(0, data, shapes=False)
    n.set(format=name, shape=shape, output_dtype=n.dtype)
