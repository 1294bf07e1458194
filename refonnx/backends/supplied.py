"""The tensors that a caller has put into onnxruntime's own objects.

Its options do not show what was added to them. So onnxruntime is given a model with no nodes, whose
outputs are the names in question. It computes nothing, and hands back what it was supplied with.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, TensorProto, helper

from refonnx.errors import UnsupportedError
from refonnx.graph.walk import all_nodes, all_subgraphs, initializer_names, operator_of
from refonnx.values.dtypes import Array, code_of, dtype_of, is_numpy_type
from refonnx.values.types import ValueInfo

_NOT_SUPPLIED = (0, 7, 0)  # the shape of a placeholder
# What would make a session write files, or messages about a model that the caller never saw.
_QUIET = {"optimized_model_filepath": "", "enable_profiling": False, "log_severity_level": 4}


def _is_onnxruntimes(value: object, name: str) -> bool:
    kinds = type(value).__mro__
    return any(k.__name__ == name and k.__module__.startswith("onnxruntime") for k in kinds)


def unwrapped(feed: Any) -> Any:
    return feed.numpy() if _is_onnxruntimes(feed, "OrtValue") else feed


def supplied_initializers(model: ModelProto, options: Any) -> dict[str, Array]:
    """Those of `add_initializer`, and external data that the options hold or point to."""
    if not _is_onnxruntimes(options, "SessionOptions"):
        return {}
    initializers = model.graph.initializer
    external = {t.name: t for t in initializers if t.data_location == TensorProto.EXTERNAL}
    if any(map(_is_in_working_folder, external.values())):
        external = {}  # onnxruntime would read that file, which need not be the model's.
    empty = {t.name: _placeholder(t.name, t.data_type) for t in initializers}
    kept = {name: getattr(options, name) for name in _QUIET}
    try:
        for name, value in _QUIET.items():
            setattr(options, name, value)
        _refuse_other_constants(model.graph, options)
        if external:
            # This fails unless the options supply all of it: no such file is beside this model.
            with suppress(UnsupportedError):
                return _echo(GraphProto(initializer=(empty | external).values()), options)
        return _echo(GraphProto(initializer=empty.values()), options)
    finally:
        for name, value in kept.items():
            setattr(options, name, value)


def _refuse_other_constants(graph: GraphProto, options: Any) -> None:
    """onnxruntime replaces these too, but we replace only the main graph's dense initializers."""
    names = {tensor.values.name for tensor in graph.sparse_initializer}
    names.update(*map(initializer_names, all_subgraphs(graph.node)))
    names.update(*(n.output for n in all_nodes(graph.node) if operator_of(n) == "Constant"))
    empty = [_placeholder(name, TensorProto.FLOAT) for name in names if name]
    if supplied := _echo(GraphProto(initializer=empty), options):
        raise UnsupportedError(
            f"the options replace {min(supplied)!r}, "
            "which is not a dense initializer of the main graph"
        )


def adapter_feeds(inputs: Sequence[ValueInfo], run_options: Any) -> dict[str, Array]:
    """What the LoRA adapters that are active in `run_options` feed to `inputs`."""
    graph = GraphProto()
    if _is_onnxruntimes(run_options, "RunOptions"):
        for info in inputs:
            if info.dtype is not None:
                code = code_of(info.dtype)
                graph.input.append(helper.make_tensor_value_info(info.name, code, None))
                graph.initializer.append(_placeholder(info.name, code))
    return _echo(graph, None, run_options) if graph.input else {}


def _is_in_working_folder(tensor: TensorProto) -> bool:
    return any(x.key == "location" and os.path.exists(x.value) for x in tensor.external_data)


def _placeholder(name: str, code: int) -> TensorProto:
    return TensorProto(name=name, data_type=code, dims=_NOT_SUPPLIED)


def _echo(graph: GraphProto, options: Any, run_options: Any = None) -> dict[str, Array]:
    """What onnxruntime holds for the graph's initializers, where that is no placeholder."""
    import onnxruntime

    if not graph.initializer:
        return {}
    if options is None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, 1
    for tensor in graph.initializer:
        graph.output.add(name=tensor.name)
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 17)])
    try:
        session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, providers=["CPUExecutionProvider"]
        )
        values = session.run_with_ort_values(None, {}, run_options)
        return {
            tensor.name: _array(value)
            for tensor, value in zip(graph.initializer, values, strict=True)
            if tuple(value.shape()) != _NOT_SUPPLIED
        }
    except Exception as error:  # Its exceptions share no other base.
        raise UnsupportedError(f"the tensors in these options cannot be read: {error}") from error


def _array(value: Any) -> Array:
    if not is_numpy_type(dtype := dtype_of(value.element_type())):
        raise TypeError(f"onnxruntime gives no array of type {dtype.name}")
    return np.array(value.numpy())
