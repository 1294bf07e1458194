"""How a backend is called. Reproducers copy from this file, so it needs only onnx and numpy."""

import contextlib
import functools
import importlib
import inspect
from collections.abc import Iterator, Mapping, ValuesView
from typing import Any

import numpy as np
import onnx


def import_object(path: str) -> Any:
    """What `module:attribute` names, or the module itself if nothing follows the colon."""
    module, _, attributes = path.partition(":")
    names = attributes.split(".") if attributes else []
    return functools.reduce(getattr, names, importlib.import_module(module))


def threads_for(model: onnx.ModelProto, feeds: Mapping[str, Any]) -> int:
    """Kernels share out only large tensors, and three threads get uneven shares of most."""
    sizes = [int(np.prod(tensor.dims)) for tensor in model.graph.initializer]
    sizes += [x.size for x in feeds.values() if isinstance(x, np.ndarray)]
    return 3 if max(sizes, default=0) >= 8192 else 1


def as_names(option: Any) -> list[str]:
    """An option that takes one name, or a list of them."""
    return [option] if isinstance(option, str) else list(option or ())


def call_backend(
    backend: Any, model: onnx.ModelProto, feeds: Mapping[str, Any], /, **options: Any
) -> list[Any]:
    """Runs a callable, or anything with the `prepare` of `onnx.backend.base.Backend`."""
    outputs = list(model.graph.output)
    if not hasattr(backend, "prepare"):
        return in_graph_order(backend(model, feeds, **options), outputs)
    model, feeds = bake_overrides(model, feeds)
    with contextlib.suppress(ValueError):  # A compiled function has no signature.
        if "device" in inspect.signature(backend.prepare).parameters:
            options.setdefault("device", "CPU")
    if hasattr(backend, "is_compatible") and backend.is_compatible(model) is False:
        raise NotImplementedError("the backend says that it is not compatible with the model")
    prepared = backend.prepare(model, **options)
    return in_graph_order(prepared.run([feeds[x.name] for x in fed_inputs(model)]), outputs)


def fed_inputs(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    """The inputs that have no default."""
    defaults = {tensor.name for tensor in model.graph.initializer}
    defaults |= {tensor.values.name for tensor in model.graph.sparse_initializer}
    return [info for info in model.graph.input if info.name not in defaults]


def bake_overrides(
    model: onnx.ModelProto, feeds: Mapping[str, Any]
) -> tuple[onnx.ModelProto, Mapping[str, Any]]:
    """For interfaces that cannot feed an input that has a default: the feed becomes the default."""
    sparse = [tensor.values for tensor in model.graph.sparse_initializer]
    if not any(tensor.name in feeds for tensor in (*model.graph.initializer, *sparse)):
        return model, feeds
    baked, feeds = onnx.ModelProto(), dict(feeds)
    baked.CopyFrom(model)
    for index, values in reversed(list(enumerate(sparse))):
        if values.name in feeds:
            del baked.graph.sparse_initializer[index]
            baked.graph.initializer.add(name=values.name)
    for tensor in baked.graph.initializer:
        if tensor.name in feeds:
            tensor.CopyFrom(onnx.numpy_helper.from_array(feeds.pop(tensor.name), tensor.name))
    return baked, feeds


def in_graph_order(results: Any, outputs: list[onnx.ValueInfoProto]) -> list[Any]:
    """A list, a tuple, a dict by name or one array, as one value for each output."""
    if isinstance(results, Mapping):
        if missing := [info.name for info in outputs if info.name not in results]:
            raise ValueError(f"the backend returned no output {missing[0]!r}")
        results = [results[info.name] for info in outputs]
    elif results is None:
        raise ValueError("the backend returned None instead of its outputs")
    results = as_list(results)
    if len(results) != len(outputs):
        raise ValueError(f"the model has {len(outputs)} outputs, but {len(results)} came back")
    return [as_value(value, info.type) for value, info in zip(results, outputs, strict=True)]


def as_list(results: Any) -> list[Any]:
    """Several outputs, or one that came bare."""
    several = isinstance(results, list | tuple | Iterator | ValuesView)
    return list(results) if several else [results]


def as_value(value: Any, declared: onnx.TypeProto) -> Any:
    """A fresh array, list, dict or None. Only what has no element type takes the declared one."""
    if value is None:
        return None
    if isinstance(value, onnx.TensorProto):
        value = onnx.numpy_helper.to_array(value)
    if declared.HasField("optional_type"):
        declared = declared.optional_type.elem_type
    if isinstance(value, Mapping):
        item = declared.map_type.value_type
        # A map's plain numbers stay plain, as ZipMap gives them.
        return {
            key.item() if isinstance(key, np.generic) else key: (
                x if type(x) in (int, float) else as_value(x, item)
            )
            for key, x in value.items()
        }
    if isinstance(value, list | tuple):
        of_arrays = any(isinstance(item, np.ndarray) for item in value)
        if of_arrays or not declared.HasField("tensor_type"):
            return [as_value(item, declared.sequence_type.elem_type) for item in value]
    tensor = np.array(value, order="C")
    if tensor.dtype.kind in "OSUT":
        return np.array([as_text(x) for x in tensor.ravel().tolist()], object).reshape(tensor.shape)
    if type(value) in (int, float, list, tuple) and declared.tensor_type.elem_type:
        dtype = onnx.helper.tensor_dtype_to_np_dtype(declared.tensor_type.elem_type)
        if dtype.kind != "O" and np.array_equal(tensor.astype(dtype), tensor, equal_nan=True):
            return tensor.astype(dtype)
    return tensor if tensor.dtype.isnative else tensor.astype(tensor.dtype.newbyteorder("="))


def as_text(element: Any) -> str:
    if isinstance(element, bytes):
        return element.decode(errors="replace")
    if not isinstance(element, str):
        raise TypeError(f"the backend returned {type(element).__name__} where a tensor belongs")
    return str(element)
