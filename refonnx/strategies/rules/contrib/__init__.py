"""Rules for onnxruntime's operators, in the forms that its documents and its CPU kernels allow."""

from functools import partial

from refonnx.ops.core.define import MICROSOFT
from refonnx.strategies.arrays import ANY, FINITE, Values
from refonnx.strategies.node_builder import NodeBuilder
from refonnx.strategies.rulebook import rule
from refonnx.strategies.shapes import Dims
from refonnx.values.dtypes import BFLOAT16, FLOAT64, DType, is_float

contrib_rule = partial(rule, domain=MICROSOFT)


def static_tensor(n: NodeBuilder, name: str, shape: Dims, values: Values = ANY) -> None:
    """For an input whose sizes onnxruntime has to know as it loads the model."""
    dtype = n.type_of(name)
    values = FINITE if values is ANY and is_float(dtype) and not n.undefined else values
    n.exactly(name, n.array(dtype, shape, values), shapes=False)


# refonnx runs these operators in every float type, but onnxruntime's schemas list fewer.
def no_float64(dtype: DType, version: int) -> bool:
    return dtype != FLOAT64


def no_bfloat16(dtype: DType, version: int) -> bool:
    return dtype != BFLOAT16


def numbers_only(dtype: DType, version: int) -> bool:
    return dtype.kind != "c" and not dtype.hasobject
