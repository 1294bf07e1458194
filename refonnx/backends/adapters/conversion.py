"""Getting models and tensors through a runtime's binding."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
import onnx.parser


def simplest_model() -> onnx.ModelProto:
    """What any runtime that is set up soundly can run."""
    graph = "g (float[1] x) => (float[1] y) { y = Neg(x) }"
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {graph}')


def with_fed_shapes(model: onnx.ModelProto, feeds: Mapping[str, Any]) -> onnx.ModelProto:
    """A copy whose inputs have the feeds' shapes, and in which no symbolic size is left."""
    static = onnx.ModelProto()
    static.CopyFrom(model)
    graph = static.graph
    for info in graph.input:
        if isinstance(feed := feeds.get(info.name), np.ndarray) and is_tensor(info):
            code = onnx.helper.np_dtype_to_tensor_dtype(feed.dtype)
            info.type.CopyFrom(onnx.helper.make_tensor_type_proto(code, feed.shape))
    for info in [*graph.output, *graph.value_info]:
        for dimension in info.type.tensor_type.shape.dim:
            if dimension.HasField("dim_param") or dimension.dim_value < 0:
                dimension.Clear()
    return static


def is_tensor(info: onnx.ValueInfoProto) -> bool:
    """An undeclared type counts as a tensor."""
    return info.type.WhichOneof("value") in ("tensor_type", None)


def require_tensors(infos: list[onnx.ValueInfoProto], runtime: str) -> None:
    for info in infos:
        if not is_tensor(info):
            kind = str(info.type.WhichOneof("value")).removesuffix("_type")
            raise NotImplementedError(f"{runtime}'s Python binding cannot carry {kind} values")


def to_bytes(tensor: Any) -> bytes:
    """As ONNX stores it, with sub-byte elements packed."""
    return onnx.numpy_helper.from_array(tensor).raw_data


def from_bytes(data: bytes, code: int, shape: list[int]) -> Any:
    return onnx.numpy_helper.to_array(onnx.TensorProto(data_type=code, dims=shape, raw_data=data))
