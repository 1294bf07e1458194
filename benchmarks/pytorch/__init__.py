"""A backend that runs each node in PyTorch, in the declared type: `benchmarks.pytorch:run`."""

import inspect

import ml_dtypes
import numpy as np
import torch
from onnx import AttributeProto, helper, numpy_helper

from benchmarks.pytorch import layers, tensors

KERNELS = tensors.KERNELS | layers.KERNELS
torch.set_num_threads(1)


def to_torch(x):
    if not isinstance(x, np.ndarray):
        raise NotImplementedError("only tensors")
    dtype = tensors.torch_type(helper.np_dtype_to_tensor_dtype(x.dtype))
    return torch.tensor(x.astype(np.float32) if dtype == torch.bfloat16 else x.copy()).to(dtype)


def to_numpy(x):
    if x.dtype == torch.bfloat16:
        return x.float().numpy().astype(ml_dtypes.bfloat16)
    return x.numpy().copy()


def _attribute(attribute, scope):
    value = helper.get_attribute_value(attribute)
    if attribute.type == AttributeProto.GRAPH:
        names = [each.name for each in value.input]
        return lambda *xs: _evaluate(value, scope, dict(zip(names, xs, strict=True)))
    if attribute.type == AttributeProto.TENSOR:
        return to_torch(numpy_helper.to_array(value))
    return value.decode() if attribute.type == AttributeProto.STRING else value


def _evaluate(graph, outer, fed):
    if graph.sparse_initializer:
        raise NotImplementedError("sparse initializers")
    scope = outer | {t.name: to_torch(numpy_helper.to_array(t)) for t in graph.initializer} | fed
    for node in graph.node:
        if node.domain or node.op_type not in KERNELS:
            raise NotImplementedError(node.op_type)
        kernel, operands = KERNELS[node.op_type], [scope[x] if x else None for x in node.input]
        attributes = {a.name: _attribute(a, scope) for a in node.attribute}
        try:
            inspect.signature(kernel).bind(*operands, **attributes)
        except TypeError as error:
            raise NotImplementedError(f"{node.op_type}: {error}") from None
        results = kernel(*operands, **attributes)
        results = results if isinstance(results, tuple | list) else [results]
        if any(node.output[len(results) :]):
            raise NotImplementedError(f"the other outputs of {node.op_type}")
        scope.update(zip(node.output, results, strict=False))
    return [scope[output.name] for output in graph.output]


def run(model, feeds):
    if any(not each.domain and each.version < 13 for each in model.opset_import):
        raise NotImplementedError("opsets before 13")
    fed = {name: to_torch(x) for name, x in feeds.items()}
    return [to_numpy(y) for y in _evaluate(model.graph, {}, fed)]
