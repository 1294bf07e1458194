"""The layers of networks, on PyTorch's own kernels where it has them, and quantisation."""

import torch
from torch.nn import functional

from benchmarks.pytorch.tensors import ints, need, real


def _window(x, name, pads):
    """PyTorch's function for this rank, and the padding as it takes it."""
    rank = x.ndim - 2
    pads = pads or [0] * 2 * rank
    need(rank <= 3 and pads[:rank] == pads[rank:], "uneven pads")
    return getattr(functional, f"{name}{rank}d"), pads[:rank]


def conv(x, w, b=None, *, kernel_shape=None, pads=None, strides=1, dilations=1, group=1):
    function, pads = _window(x, "conv", pads)
    return function(x, w, b, strides, pads, dilations, group)


def max_pool(x, *, kernel_shape, pads=None, strides=1, ceil_mode=0):
    function, pads = _window(x, "max_pool", pads)
    return function(real(x), kernel_shape, strides, pads, ceil_mode=bool(ceil_mode))


def average_pool(x, *, kernel_shape, pads=None, strides=1, count_include_pad=0):
    function, pads = _window(x, "avg_pool", pads)
    return function(x, kernel_shape, strides, pads, False, bool(count_include_pad))


def resize(x, roi, scales, sizes, *, mode):
    sizes = ints(sizes)
    need(mode == "linear" and x.ndim == 4 and sizes and sizes[:2] == [*x.shape[:2]], "this Resize")
    return functional.interpolate(real(x), sizes[2:], mode="bilinear")


def gemm(a, b, c=None, *, alpha=1.0, beta=1.0, transA=0, transB=0):
    a, b = real(a).T if transA else real(a), b.T if transB else b
    need(alpha and beta, "a factor of 0, for which PyTorch drops NaN")
    return a @ b * alpha if c is None else torch.addmm(c, a, b, beta=beta, alpha=alpha)


def layer_norm(x, gain, bias=None, *, axis=-1, epsilon=1e-5):
    need(all(p is None or p.shape == x.shape[axis:] for p in (gain, bias)), "broadcasting")
    return functional.layer_norm(x, x.shape[axis:], gain, bias, epsilon)


def batch_norm(x, gain, bias, mean, variance, *, epsilon=1e-5, momentum=0.9):
    return functional.batch_norm(x, mean, variance, gain, bias, eps=epsilon)


def instance_norm(x, gain, bias, *, epsilon=1e-5):
    return functional.instance_norm(x, weight=gain, bias=bias, eps=epsilon)


def attention(q, k, v, mask=None, *, q_num_heads=None, kv_num_heads=None, scale=None):
    if packed := q.ndim == 3:
        counts = (q, q_num_heads), (k, kv_num_heads), (v, kv_num_heads)
        q, k, v = (x.unflatten(-1, (heads, -1)).transpose(1, 2) for x, heads in counts)
    need(mask is None or mask.shape[-1] == k.shape[2], "a short mask")
    y = functional.scaled_dot_product_attention(q, k, v, mask, scale=scale, enable_gqa=True)
    return y.transpose(1, 2).flatten(2) if packed else y


def _recurrence(cell, states, x, w, r, b, lengths, direction):
    need(len(x) and b is not None, "no steps or no bias")
    every, final = x.new_zeros(len(x), len(w), x.shape[1], r.shape[-1]), []
    for side in range(len(w)):
        state = [torch.zeros_like(every[0, 0])] * states
        for t in range(len(x))[:: -1 if side or direction == "reverse" else 1]:
            inner, outer = b[side].chunk(2)
            gates = (
                functional.linear(x[t], w[side], inner),
                functional.linear(state[0], r[side], outer),
            )
            live = torch.tensor(True) if lengths is None else (lengths > t)[:, None]
            pairs = zip(cell(*gates, *state), state, strict=True)
            state = [torch.where(live, new, old) for new, old in pairs]
            every[t, side] = torch.where(live, state[0], 0)
        final.append(state)
    return [every, *map(torch.stack, zip(*final, strict=True))]


def lstm(x, w, r, b=None, lengths=None, *, hidden_size=None, direction="forward"):
    def cell(from_input, from_state, h, c):
        write, show, keep, new = (from_input + from_state).chunk(4, -1)
        c = keep.sigmoid() * c + write.sigmoid() * new.tanh()
        return show.sigmoid() * c.tanh(), c

    return _recurrence(cell, 2, x, w, r, b, lengths, direction)


def gru(
    x, w, r, b=None, lengths=None, *, linear_before_reset, hidden_size=None, direction="forward"
):
    def cell(from_input, from_state, h):
        keep, reset, _ = (from_input + from_state).sigmoid().chunk(3, -1)
        new = (from_input.chunk(3, -1)[2] + reset * from_state.chunk(3, -1)[2]).tanh()
        return [(1 - keep) * new + keep * h]

    need(linear_before_reset, "the reset before the product")
    return _recurrence(cell, 1, x, w, r, b, lengths, direction)


def _along(parameter, x, axis):
    if parameter.numel() == 1:
        return parameter.reshape(())
    return parameter.reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim))


def quantize(x, scale, zero, *, axis=1):
    need(zero is not None and x.dtype == scale.dtype, "no zero point, or mixed types")
    y, limits = (real(x) / _along(scale, x, axis)).round().float(), torch.iinfo(zero.dtype)
    return (y + _along(zero, x, axis)).clamp(limits.min, limits.max).to(zero.dtype)


def dequantize(x, scale, zero=None, *, axis=1):
    whole = x.long() if zero is None else x.long() - _along(zero, x, axis).long()
    return (whole.float() * _along(scale, x, axis).float()).to(scale.dtype)


def dynamic_quantize(x):
    low = x.min().clamp(max=0)
    scale = (x.max().clamp(min=0) - low) / 255
    zero = (-low / scale).round().clamp(0, 255).to(torch.uint8)
    return quantize(x, scale, zero), scale, zero


def matmul_integer(a, b, a_zero=None, b_zero=None):
    need(a_zero is None or a_zero.numel() == 1, "a zero point for each row")
    a, b = (x.double() if z is None else x.double() - z for x, z in ((a, a_zero), (b, b_zero)))
    return (a @ b).int()


KERNELS = {
    "Attention": attention,
    "AveragePool": average_pool,
    "BatchNormalization": batch_norm,
    "Conv": conv,
    "DequantizeLinear": dequantize,
    "DynamicQuantizeLinear": dynamic_quantize,
    "Gemm": gemm,
    "GlobalAveragePool": lambda x: x.mean(list(range(2, x.ndim)), keepdim=True),
    "GRU": gru,
    "InstanceNormalization": instance_norm,
    "LayerNormalization": layer_norm,
    "LSTM": lstm,
    "MatMulInteger": matmul_integer,
    "MaxPool": max_pool,
    "QuantizeLinear": quantize,
    "Resize": resize,
}
