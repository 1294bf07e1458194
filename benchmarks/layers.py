"""Single layers at real sizes. Each takes a `networks.Draft`."""

from functools import partial

import numpy as np

from benchmarks.architectures import FLOAT, INT64, conv, linear


def matmul(g, k):
    return g.image(16, k) @ g.normal(k, 64, std=k**-0.5)


def mlp(g, width=768):
    return linear(g, g.Relu(linear(g, g.image(32, width), width, width, 1.4)), width, width)


def layer_norm(g, n):
    gain, bias = 1 + g.normal(n, std=0.1), g.normal(n, std=0.1)
    return g.LayerNormalization(g.image(16, n, mean=0.3), gain, bias)


def attention(g, keys):
    return g.Attention(g.image(1, 4, 32, 64), g.image(1, 4, keys, 64), g.image(1, 4, keys, 64))


LAYERS = {
    **{f"matmul-{k}": partial(matmul, k=k) for k in (300, 1000, 4100, 16000)},
    "mlp-768": mlp,
    "conv-512": lambda g: g.Relu(conv(g, g.image(1, 512, 14, 14), 512, 40)),
    "softmax-4096": lambda g: g.Softmax(g.image(16, 4096, std=2)),
    "softmax-32000": lambda g: g.Softmax(g.image(4, 32000, std=3)),
    "layernorm-4096": partial(layer_norm, n=4096),
    "attention-512": partial(attention, keys=512),
    "reducesum-16000": lambda g: g.ReduceSum(g.image(32, 16000), [-1]),
}


def _whole(g, x, factor):
    return g.Cast(x * factor, to=INT64)


def _after_projection(site):
    return lambda g: site(g, linear(g, g.image(4, 32, 256), 256, 256))


# Operators that no network here uses, each on the result of a linear layer.
_SITES = {
    "argmax": lambda g, x: g.ArgMax(g.Round(x), axis=-1),
    "cast": lambda g, x: g.Cast(_whole(g, x, 10.0), to=FLOAT),
    "clip-nan": lambda g, x: g.Clip(g.Log(g.image(4, 32, 256)) + x, -1.0, 1.0),
    "cumsum": lambda g, x: g.CumSum(x, -1, exclusive=1),
    "exp": lambda g, x: g.Exp(x),
    "gather": lambda g, x: g.Gather(x, [2, -1, 0], axis=1),
    "gemm": lambda g, x: g.Gemm(
        g.Flatten(x, axis=2), g.normal(256, 64, std=1 / 16), g.normal(64), beta=0.5
    ),
    "hash": lambda g, x: g.Gather(
        g.Transpose(x, perm=[2, 0, 1]),
        g.Mod(g.input("keys", lambda rng: rng.integers(-(2**40), 2**40, 64)) / 7, 251),
    ),
    "mean": lambda g, x: g.Mean(x, g.image(4, 32, 256), g.normal(256)),
    "reducemax": lambda g, x: g.ReduceMax(x, [0]),
    "round": lambda g, x: (
        x + g.Round(g.input("halves", lambda r: np.float32(r.integers(9, size=256) / 2)))
    ),
    "selu": lambda g, x: g.Selu(x),
    "tile": lambda g, x: g.Tile(x, [1, 2, 1]),
    "transposes": lambda g, x: g.Transpose(
        g.Transpose(g.Reshape(x, [32, 32, 32]), perm=[1, 0, 2]), perm=[0, 2, 1]
    ),
}
LAYERS |= {name: _after_projection(site) for name, site in _SITES.items()}
