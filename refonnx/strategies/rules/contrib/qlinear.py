"""Standard operators between a dequantisation and a quantisation."""

from refonnx.strategies.arrays import SCALE
from refonnx.strategies.node_builder import NodeBuilder
from refonnx.strategies.rules.contrib import contrib_rule
from refonnx.strategies.rules.elementwise import joined
from refonnx.strategies.rules.quantization import dequantize, quantize
from refonnx.strategies.rules.windows import image, pool_windows
from refonnx.strategies.shapes import Dims, draw_size, replaced
from refonnx.values.dtypes import FLOAT32


def _per_tensor(n: NodeBuilder, *scales: int, optional: bool = True) -> None:
    """Give these inputs a scale, and the one after each a zero point."""
    for index in scales:
        n.tensor(index, (), SCALE, dtype=FLOAT32)
        if not (optional and n.chance(0.06)):
            n.tensor(index + 1, (), dtype=n.dtype)


@contrib_rule("DequantizeLinear QuantizeLinear")
def linear(n: NodeBuilder) -> None:
    (quantize if n.name == "QuantizeLinear" else dequantize)(n)
    if n.inputs[1].value.ndim:  # Here a scale for each channel needs the axis to be stated.
        n.set(axis=n.attributes.get("axis", 1))


@contrib_rule("QLinearAdd QLinearMul")
def binary(n: NodeBuilder) -> None:
    joined(n, 3, n.tensor(0))
    _per_tensor(n, 1, 4, 6)


@contrib_rule("QLinearWhere", typed_by=1)
def where(n: NodeBuilder) -> None:
    joined(n, 0, joined(n, 4, n.tensor(1)))
    _per_tensor(n, 2, 5, 7, optional=False)


@contrib_rule("QLinearLeakyRelu QLinearSigmoid")
def unary(n: NodeBuilder) -> None:
    n.tensor(0)
    _per_tensor(n, 1, 3)


@contrib_rule("QLinearSoftmax")
def softmax(n: NodeBuilder) -> None:
    n.axis(len(n.tensor(0, ranks=(1, 5))))
    n.attribute("opset", (13, 11, 12, 21))
    _per_tensor(n, 1)
    if n.chance(0.6):  # The codes span [0, 1), as the quantiser has it.
        n.exactly(3, 1 / 256, shapes=False)
        n.exactly(4, -128 if n.dtype.kind == "i" else 0, shapes=False)
    _per_tensor(n, 3, optional=False)


def _image_sizes(n: NodeBuilder) -> Dims:
    if n.attribute("channels_last", (0, 1)):
        return n.tensor(0, ranks=(3, 5), least=1)[1:-1]
    return image(n)[2:]


@contrib_rule("QLinearAveragePool")
def average_pool(n: NodeBuilder) -> None:
    pool_windows(n, _image_sizes(n))
    _per_tensor(n, 1, 3)


@contrib_rule("QLinearGlobalAveragePool")
def global_average_pool(n: NodeBuilder) -> None:
    _image_sizes(n)
    _per_tensor(n, 1, 3, optional=False)


@contrib_rule("QLinearConcat", typed_by=1)
def concat(n: NodeBuilder) -> None:
    shape = n.tensor(2, ranks=(1, 5), dtype=n.dtype)
    axis = n.axis(len(shape))
    parts = range(2, 2 + 3 * n.choices.pick((2, 2, 3, 1)), 3)
    for index in parts[1:]:
        n.tensor(index, replaced(shape, axis, draw_size(n.choices, 0, 5)), dtype=n.dtype)
    _per_tensor(n, 0, *(index + 1 for index in parts), optional=False)
