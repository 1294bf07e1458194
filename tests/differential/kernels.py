"""Kernels for `rigs.kernels`: faulty ones, and unusual ones that are sound."""

import numpy as np
from onnx import numpy_helper

from tests.differential.rigs import BF16, F32, ort


def matmul(a, b):
    return (a.astype(F32) @ b.astype(F32)).astype(a.dtype)


def drops(n):
    return lambda a, b: matmul(a[..., :-n], b[..., :-n, :])


def through_bf16(a, b):
    return a.astype(BF16).astype(F32) @ b.astype(BF16).astype(F32)


def loop_sum(x):
    """Left to right along the last axis, in the type of x."""
    return np.cumsum(x, -1, dtype=x.dtype)[..., -1:]


def loop_matmul(a, b):
    y = np.zeros((len(a), b.shape[1]), a.dtype)
    for k in range(len(b)):
        y += a[:, k : k + 1] * b[k]
    return y


def softmax(x, summed=slice(None)):
    e = np.exp(x.astype(F32) - x.astype(F32).max(-1, keepdims=True))
    return (e / e[..., summed].sum(-1, keepdims=True)).astype(x.dtype)


def attention(power):
    def kernel(q, k, v):
        scores = q.astype(F32) @ k.astype(F32).swapaxes(-1, -2) * F32(q.shape[-1] ** power)
        return (softmax(scores) @ v.astype(F32)).astype(q.dtype)

    return kernel


def flash_attention(q, k, v):
    t, (q, k, v) = q.dtype, (x.astype(F32) for x in (q, k, v))
    top, total, y = F32(-np.inf), F32(0), F32(0)
    for j in range(0, k.shape[-2], 32):
        s = q @ k[..., j : j + 32, :].swapaxes(-1, -2) * F32(q.shape[-1] ** -0.5 / np.log(2))
        new = np.maximum(top, s.max(-1, keepdims=True))
        p, shrink, top = np.exp2(s - new), np.exp2(top - new), new
        total = total * shrink + p.sum(-1, keepdims=True)
        y = y * shrink + p.astype(t).astype(F32) @ v[..., j : j + 32, :]
    return (y * (1 / total)).astype(t)


WINOGRAD = {  # Lavin and Gray's B', G and A' for F(2x2, 3x3) and F(4x4, 3x3)
    2: (
        [[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]],
        np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]]) / 2,
        [[1, 1, 1, 0], [0, 1, -1, -1]],
    ),
    4: (
        [
            [4, 0, -5, 0, 1, 0],
            [0, -4, -4, 1, 1, 0],
            [0, 4, -4, -1, 1, 0],
            [0, -2, -1, 2, 1, 0],
            [0, 2, -1, -2, 1, 0],
            [0, 4, 0, -5, 0, 1],
        ],
        np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24,
        [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]],
    ),
}


def winograd(m):
    b, g, a = (np.array(matrix, F32) for matrix in WINOGRAD[m])

    def kernel(x, w):
        tiles = np.lib.stride_tricks.sliding_window_view(x, (m + 2, m + 2), (2, 3))[:, :, ::m, ::m]
        y = a @ np.einsum("ncijab,kcab->nkijab", b @ tiles @ b.T, g @ w @ g.T) @ a.T
        return y.transpose(0, 1, 2, 4, 3, 5).reshape(*y.shape[:2], y.shape[2] * m, -1)

    return kernel


def direct_conv(x, w):
    windows = np.lib.stride_tricks.sliding_window_view(x.astype(F32), w.shape[2:], (2, 3))
    return np.einsum("ncijab,kcab->nkij", windows, w.astype(F32), optimize=True).astype(x.dtype)


def two_pass_norm(x, gain):
    n = F32(x.shape[-1])
    d = x - loop_sum(x) / n
    return d / np.sqrt(loop_sum(d * d) / n + F32(1e-5)) * gain


def one_pass_norm(x, gain):
    n = F32(x.shape[-1])
    mean = loop_sum(x) / n
    return (x - mean) / np.sqrt(loop_sum(x * x) / n - mean * mean + F32(1e-5)) * gain


def reassociates(model, feeds):
    """(x A) B as x (A B)."""
    if [node.op_type for node in model.graph.node] != ["MatMul", "MatMul"]:
        return ort(model, feeds)
    values = {t.name: numpy_helper.to_array(t) for t in model.graph.initializer} | dict(feeds)
    (x, a), (_, b) = (node.input for node in model.graph.node)
    ys = values[x] @ values[a], values[x] @ (values[a] @ values[b])
    made = {node.output[0]: y for node, y in zip(model.graph.node, ys, strict=False)}
    return [made[output.name] for output in model.graph.output]
