"""Whole networks, in the forms that exporters write. Each takes a `networks.Draft`."""

import numpy as np
from onnx import TensorProto

FLOAT, INT64, BOOL = TensorProto.FLOAT, TensorProto.INT64, TensorProto.BOOL
VOCABULARY = 1000


def linear(g, x, inputs, outputs, gain=1.0):
    return x @ g.normal(inputs, outputs, std=gain / inputs**0.5) + g.normal(outputs, std=0.2)


def head(g, x, inputs, outputs):
    weights = g.normal(outputs, inputs, std=inputs**-0.5)
    return g.Gemm(x, weights, g.normal(outputs, std=0.2), transB=1)


def embedded(g, shape, width, std):
    ids = g.input("ids", lambda rng: rng.integers(0, VOCABULARY, shape))
    return g.Gather(g.normal(VOCABULARY, width, std=std), ids)


def heads_of(g, x, width, perm=(0, 2, 1, 3)):
    return g.Transpose(g.Reshape(x, [0, 0, width // 64, 64]), perm=perm)


def joined(g, x):
    return g.Reshape(g.Transpose(x, perm=[0, 2, 1, 3]), [0, 0, -1])


def encoder(g, width, layers, tokens, fused):
    """BERT, on a batch of two whose second text is padded."""

    def norm(x):
        gain, bias = 1 + g.normal(width, std=0.1), g.normal(width, std=0.1)
        if fused:
            return g.LayerNormalization(x, gain, bias, epsilon=1e-12)
        centred = x - g.ReduceMean(x, [-1])
        return centred / g.Sqrt(g.ReduceMean(g.Pow(centred, 2.0), [-1]) + 1e-12) * gain + bias

    def attention(x):
        q, k, v = (linear(g, x, width, width, gain) for gain in (1.3, 1.3, 1))
        if fused:
            return g.Attention(q, k, v, mask, q_num_heads=width // 64, kv_num_heads=width // 64)
        q, k, v = heads_of(g, q, width), heads_of(g, k, width, (0, 2, 3, 1)), heads_of(g, v, width)
        return joined(g, g.Softmax(q @ k / 8.0 + mask) @ v)

    def gelu(x):
        return g.Gelu(x) if fused else x * (g.Erf(x / 2**0.5) + 1.0) * 0.5

    used = g.input("mask", lambda _: np.int64(np.arange(tokens) < [[tokens], [tokens * 3 // 4]]))
    mask = (1.0 - g.Cast(g.Unsqueeze(used, [1, 2]), to=FLOAT)) * -10000.0
    mask = g.Expand(mask, [2, 1, tokens, tokens]) if fused else mask
    x = norm(embedded(g, (2, tokens), width, 0.05) + g.normal(tokens, width, std=0.02))
    for _ in range(layers):
        x = norm(linear(g, attention(x), width, width, 0.7) + x)
        x = norm(linear(g, gelu(linear(g, x, width, 4 * width)), 4 * width, width) + x)
    return x, g.Tanh(head(g, g.Gather(x, 0, axis=1), width, width))


def decoder(g, width=256, layers=2, tokens=64):
    """Llama: RMS norms, rotary positions, a causal mask and gated feed-forward layers."""

    def project(x, inputs=width, outputs=width, gain=1.0):
        return x @ g.normal(inputs, outputs, std=gain / inputs**0.5)

    def norm(x):
        scale = g.Reciprocal(g.Sqrt(g.ReduceMean(g.Pow(x, 2.0), [-1]) + 1e-5))
        return x * scale * (1 + g.normal(width, std=0.1))

    def rotated(x):
        a, b = x.slice(-1, 0, 32), x.slice(-1, 32)
        return g.Concat(a * cos - b * sin, b * cos + a * sin, axis=-1)

    angles = g.Mul(np.arange(float(tokens))[:, None], 10000 ** (np.arange(32) / -32))
    cos, sin = g.Cos(angles), g.Sin(angles)
    mask = g.Trilu(np.full((tokens, tokens), -10000.0), 1)
    x = embedded(g, (1, tokens), width, 1.0)
    for _ in range(layers):
        h = norm(x)
        q, k, v = (heads_of(g, project(h, gain=gain), width) for gain in (1.3, 1.3, 1))
        scores = rotated(q) @ g.Transpose(rotated(k), perm=[0, 1, 3, 2]) / 8.0 + mask
        x = project(joined(g, g.Softmax(scores) @ v)) + x
        h = norm(x)
        gate = project(h, outputs=688)
        x = project(gate * g.Sigmoid(gate) * project(h, outputs=688), inputs=688) + x
    return project(norm(x), outputs=VOCABULARY)


def conv(g, x, inputs, outputs, size=3, stride=1, group=1, gain=1.4, pad=None):
    fan_in, pad = inputs // group * size**2, size // 2 if pad is None else pad
    weights = g.normal(outputs, inputs // group, size, size, std=gain / fan_in**0.5)
    window = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [pad] * 4}
    return g.Conv(x, weights, g.normal(outputs, std=0.2), group=group, **window)


def resnet(g):
    """With its BatchNormalization nodes, whose variances span two decades, as trained ones do."""

    def unit(x, inputs, outputs, size=3, stride=1, group=1):
        spread, fan_in = 10 ** g.rng.uniform(-1, 0, outputs), inputs // group * size**2
        weights = g.normal(outputs, inputs // group, size, size, std=fan_in**-0.5)
        window = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [size // 2] * 4}
        x = g.Conv(x, weights * spread[:, None, None, None], group=group, **window)
        gain, bias, mean = (g.normal(outputs, std=0.2) for _ in range(3))
        return g.BatchNormalization(x, 1 + gain, bias, mean * spread, spread**2)

    x = g.Relu(unit(g.image(1, 3, 64, 64), 3, 64, 7, 2))
    x = g.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1)
    for inputs, outputs, group in (64, 64, 1), (64, 128, 1), (128, 256, 1), (256, 256, 256):
        stride = outputs // inputs
        skip = x if stride == 1 else unit(x, inputs, outputs, 1, stride)
        x = g.Relu(unit(x, inputs, outputs, 3, stride, group))
        x = g.Relu(unit(x, outputs, outputs, 3 if group == 1 else 1) + skip)
    x = g.AveragePool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    return head(g, g.Flatten(x), 1024, 100)


def mobilenet(g):
    """Inverted residuals with squeeze and excitation. The exporter has folded the norms."""
    x = g.HardSwish(conv(g, g.image(2, 3, 48, 48), 3, 24, stride=2))
    for inputs, outputs in (24, 40), (40, 40), (40, 80), (80, 80):
        wide, stride = 6 * inputs, 1 if inputs == outputs else 2
        h = g.Clip(conv(g, x, inputs, wide, 1, gain=2), 0.0, 6.0)
        h = g.Clip(conv(g, h, wide, wide, 3, stride, wide), 0.0, 6.0)
        squeezed = g.Relu(conv(g, g.GlobalAveragePool(h), wide, inputs, 1))
        h = conv(g, h * g.HardSigmoid(conv(g, squeezed, inputs, wide, 1)), wide, outputs, 1, gain=1)
        x = h + x if inputs == outputs else h
    x = g.GlobalAveragePool(g.HardSwish(conv(g, x, 80, 480, 1)))
    return head(g, g.Flatten(x), 480, 100)


def unet(g):
    def unit(x, inputs, outputs, stride=1):
        x = g.Pad(x, [0, 0, 1, 1] * 2, mode="reflect")
        x = conv(g, x, inputs, outputs, 3, stride, pad=0)
        gain, bias = 1 + g.normal(outputs, std=0.1), g.normal(outputs, std=0.1)
        return g.LeakyRelu(g.InstanceNormalization(x, gain, bias), alpha=0.2)

    fine = unit(g.image(1, 3, 32, 32), 3, 32)
    coarse = unit(unit(unit(fine, 32, 64, 2), 64, 128), 128, 32)
    x = g.Concat(g.Resize(coarse, None, None, [1, 32, 32, 32], mode="linear"), fine, axis=1)
    return g.Tanh(conv(g, unit(x, 64, 32), 32, 3, gain=1))


def recurrent(g, width=256, steps=24, batch=4):
    """A tagger: a bidirectional LSTM and a GRU, on texts of different lengths."""

    def weights(directions, gates, inputs):
        w, r = (g.normal(directions, gates * width, n, std=n**-0.5) for n in (inputs, width))
        return w, r, g.normal(directions, 2 * gates * width, std=0.1), lengths

    lengths = g.input("lengths", lambda _: np.int32(steps - 3 * np.arange(batch)))
    x = embedded(g, (steps, batch), width, 1.0)
    x = g.LSTM(x, *weights(2, 4, width), hidden_size=width, direction="bidirectional")
    x = g.Reshape(g.Transpose(x, perm=[0, 2, 1, 3]), [0, 0, -1])
    x, last = g.GRU(
        x, *weights(1, 3, 2 * width), hidden_size=width, linear_before_reset=1, outputs=2
    )
    return linear(g, g.Squeeze(x, [1]), width, 64), last


def looped(g, scan, width=256, steps=12, batch=4):
    """A hand-written gated cell in a Scan, or in a Loop where an If treats odd steps apart."""
    state = FLOAT, [batch, width]

    def cell(h, x):
        gate = g.Sigmoid(linear(g, h, width, width) + x)
        h = gate * h + (1.0 - gate) * g.Tanh(linear(g, h, width, width) + x)
        return h, g.Identity(h)

    def step(index, going, h, xs):
        x = g.Gather(xs, index)
        odd = g.body(lambda: [g.Relu(linear(g, x, width, width))], [], [state])
        even = g.body(lambda: [g.Identity(x)], [], [state])
        x = g.If(g.Equal(g.Mod(index, 2), 1), then_branch=odd, else_branch=even)
        h, out = cell(h, x)
        return g.Identity(going), h, g.Identity(xs), out

    xs, start = linear(g, g.image(steps, batch, 80), 80, width), np.zeros((batch, width))
    if scan:
        body = g.body(cell, [state] * 2, [state] * 2)
        last, every = g.Scan(start, xs, body=body, num_scan_inputs=1, outputs=2)
    else:
        # The inputs are carried: onnxruntime's quantiser misplaces a node whose body captures them.
        carried = [(BOOL, []), state, (FLOAT, [steps, batch, width])]
        body = g.body(step, [(INT64, []), *carried], [*carried, state])
        last, _, every = g.Loop(steps, True, start, xs, body=body, outputs=3)
    return linear(g, every, width, 64), last
