"""Subtle bugs get `mismatch`, and unusual but sound backends `match`. Model-labelled."""

import tomllib
from collections import namedtuple
from pathlib import Path

import numpy as np
import onnx.parser
import pytest

import refonnx
from tests.differential import rigs
from tests.differential.kernels import (
    attention,
    direct_conv,
    drops,
    flash_attention,
    loop_matmul,
    loop_sum,
    matmul,
    one_pass_norm,
    reassociates,
    softmax,
    through_bf16,
    two_pass_norm,
    winograd,
)
from tests.differential.rigs import (
    F16,
    F32,
    conv,
    graph,
    kernels,
    mlp,
    normal,
    ort,
    product,
    reduction,
    uniform,
)

Case = namedtuple("Case", "name model feeds backend sound")


def cases():
    found, rng = [], rigs.reseed()

    def bug(name, case, backend):
        found.append(Case(name, *case, backend, False))

    def sound(name, case, backend):
        found.append(Case(name, *case, backend, True))

    # Long sums in float32.
    bug("f32 MatMul K=1027 drops the last term", product(F32, 1027), kernels(MatMul=drops(1)))
    positive, long = product(F32, 16387, uniform), product(F32, 131075)
    bug("f32 MatMul K=16387, positive data, drops a tail of 3", positive, kernels(MatMul=drops(3)))
    bug("f32 MatMul K=131075 drops the last term", long, kernels(MatMul=drops(1)))
    bug("f32 MatMul K=1024 works in bfloat16", product(F32, 1024), kernels(MatMul=through_bf16))
    sound("f32 MatMul K=16387, positive data, plain loop", positive, kernels(MatMul=loop_matmul))
    sound("f32 MatMul K=131075, onnxruntime", long, ort)
    rows = reduction("ReduceSum", normal(8, 100003))
    tail = kernels(ReduceSum=lambda x, axes: x[:, :-3].sum(1, keepdims=True))
    bug("f32 ReduceSum of 100003 drops a tail of 3", rows, tail)
    sound("f32 ReduceSum of 100003, plain loop", rows, kernels(ReduceSum=lambda x, _: loop_sum(x)))

    # Half precision, one node.
    small, wide = product(F16, 64), product(F16, 4096)
    larger = kernels(MatMul=lambda a, b: matmul(a, b) * F16(1.05))
    bug("f16 MatMul K=64 is 5% too large", small, larger)
    middle = product(F16, 259)
    bug("f16 MatMul K=259 drops the last term", middle, kernels(MatMul=drops(1)))
    zeros = kernels(MatMul=lambda a, b: 0 * matmul(a, b))
    bug("f16 MatMul K=4096 gives zeros", wide, zeros)
    sound("f16 MatMul K=4096, float32 accumulator", wide, kernels(MatMul=matmul))
    sound("f16 MatMul K=259, float16 accumulator", middle, kernels(MatMul=loop_matmul))
    scores = graph("y = Softmax(x)", {"x": normal(4, 4096, t=F16)})
    bug("f16 Softmax of 4096 gives zeros", scores, kernels(Softmax=np.zeros_like))
    sound("f16 Softmax of 4096, float32 inside", scores, kernels(Softmax=softmax))
    layer = conv(normal(1, 512, 8, 8, t=F16), F16, "y = Relu(c)")
    half = kernels(Conv=lambda x, w: direct_conv(x[:, ::2], w[:, ::2]))
    bug("f16 Conv 512x3x3 + Relu skips every other channel", layer, half)
    sound("f16 Conv 512x3x3 + Relu, float32 accumulator", layer, kernels(Conv=direct_conv))
    for t, name in ((F32, "f32"), (F16, "f16")):
        qkv = {key: normal(1, 2, 128, 64, t=t) for key in "qkv"}
        heads = graph("y = Attention(q, k, v)", qkv, opset=23)
        bug(f"{name} Attention scales by 1/d", heads, kernels(Attention=attention(-1)))
        sound(f"{name} Attention, online softmax", heads, kernels(Attention=flash_attention))

    # Fusions.
    no_bias = kernels(after="MatMul", Add=lambda y, bias: y)
    bug("f32 MLP 2x64: fused MatMul+Add loses the bias", mlp(F32, 64, 2), no_bias)
    deep = mlp(F16, 384, 3)
    bug("f16 MLP 3x384: fused MatMul+Add loses the bias", deep, no_bias)
    sound("f16 MLP 3x384, onnxruntime", deep, ort)
    sound("f16 MLP 3x384, float16 accumulator", deep, kernels(MatMul=loop_matmul))

    # Quantised.
    qdq = graph(
        """d = DequantizeLinear(x, s, z) e = DequantizeLinear(w, ws) m = MatMul(d, e)
        y = QuantizeLinear(m, s, z)""",
        {"x": rng.integers(64, 192, (32, 64), np.uint8)},
        {"s": F32(0.03), "z": np.uint8(128), "ws": F32(0.0031)}
        | {"w": rng.integers(-63, 64, (64, 64), np.int8)},
    )

    def floors(x, scale, zero):
        return np.clip(np.floor(x / scale) + zero, 0, 255).astype(zero.dtype)

    bug("u8 QDQ MatMul: fused requantisation floors", qdq, kernels("MatMul", QuantizeLinear=floors))
    sound("u8 QDQ MatMul, onnxruntime", qdq, ort)
    # In each layer a few near-ties fall the other way. onnxruntime's result is bit for bit that of
    # exact integer sums, requantised in float32.
    body, weights = "", {"s": F32(0.03), "z": np.uint8(128), "ws": F32(1 / 768)}
    for i in range(6):
        weights[f"w{i}"] = np.clip(normal(256, 256, std=48), -63, 63).astype(np.int8)
        body += f"""d{i} = DequantizeLinear(x{i}, s, z) e{i} = DequantizeLinear(w{i}, ws)
            m{i} = MatMul(d{i}, e{i}) x{i + 1} = QuantizeLinear(m{i}, s, z) """
    fed = {"x0": np.clip(normal(512, 256, std=35, mean=128), 0, 255).astype(np.uint8)}
    sound("u8 QDQ MLP 6x256, 512 rows, onnxruntime", graph(body, fed, weights, "x6"), ort)
    added = graph(
        "y = com.microsoft.QLinearAdd(a, sa, z, b, sb, z, sy, z)",
        {key: rng.integers(64, 192, 4096, np.uint8) for key in "ab"},
        {"sa": F32(0.03), "sb": F32(0.021), "sy": F32(0.047), "z": np.uint8(128)},
        domain=', "com.microsoft" : 1',
    )
    bug("u8 QLinearAdd is one too high everywhere", added, lambda *case: [ort(*case)[0] + 1])
    sound("u8 QLinearAdd, onnxruntime", added, ort)

    # One output hides behind another, and one open element hides the rest.
    fed, head = {"x": normal(8, 4096, t=F16)}, {"w": normal(4096, 10, t=F16, std=1 / 64)}
    both = graph("h = Relu(x) y = MatMul(h, w)", fed, head, "y h")
    bug("f16 logits are zeros, beside a larger right output", both, zeros)
    padded = normal(8, 16, 16)
    padded[:, :, 12:] = padded[0, 15] = -np.inf
    masked = graph(
        "p = Softmax(s) y = MatMul(p, v)", {"s": padded, "v": normal(8, 16, 4)}, (), "y p"
    )
    bug("f32 context is zeros; 1 Softmax row of 128 is all -inf", masked, zeros)
    sound("f32 context, onnxruntime; 1 Softmax row of 128 is all -inf", masked, ort)

    # Bodies.
    for t, name, text in ((F32, "f32", "float"), (F16, "f16", "float16")):
        loop = graph(
            f"""y = Loop(n, go, x) <body = b (int64 i, bool c, {text}[8,64] h)
            => (bool d, {text}[8,64] k) {{ d = Identity(c) m = MatMul(h, w) k = Tanh(m) }}>""",
            {"x": normal(8, 64, t=t)},
            {"n": np.int64(6), "go": np.array(True), "w": normal(64, 64, t=t, std=1 / 8)},
        )
        bug(f"{name} Loop body: MatMul K=64 drops the last term", loop, kernels(MatMul=drops(1)))
        sound(f"{name} Loop, onnxruntime", loop, ort)

    # Other sound algorithms, in float32.
    rgb = conv(normal(1, 3, 34, 34))
    sound("Winograd F(4,3), 64 channels", conv(normal(1, 64, 10, 10)), kernels(Conv=winograd(4)))
    sound("Winograd F(4,3), 3 channels", rgb, kernels(Conv=winograd(4)))
    gain, flat = {"g": np.ones(4096, F32)}, np.full((4, 4096), 0.1, F32)
    flat[:, ::50] = normal(4, 82)
    norms = [graph("y = LayerNormalization(x, g)", {"x": x}, gain) for x in (normal(4, 4096), flat)]
    sound("LayerNorm 4096, one-pass variance", norms[0], kernels(LayerNormalization=one_pass_norm))
    textbook = kernels(LayerNormalization=two_pass_norm)
    sound("LayerNorm 4096 of a mostly flat row, two plain loops", norms[1], textbook)
    quotient = graph("y = Div(a, b)", {"a": normal(9999), "b": normal(9999)})
    sound("Div as a * (1 / b)", quotient, kernels(Div=lambda a, b: a * (1 / b)))
    factors = {"a": normal(128, 8), "b": normal(8, 128)}
    chain = graph("p = MatMul(x, a) y = MatMul(p, b)", {"x": normal(32, 128)}, factors)
    sound("(x A) B as x (A B)", chain, reassociates)
    block = graph(
        "c = Conv(x, w) n = BatchNormalization(c, g, b, m, v) y = Relu(n)",
        {"x": normal(1, 32, 16, 16)},
        {key: normal(32) for key in "gbm"}
        | {"w": normal(32, 32, 3, 3, std=0.06), "v": uniform(32) + F32(0.1)},
    )
    sound("BatchNorm folded into Conv, onnxruntime", block, ort)
    return found


@pytest.mark.parametrize("case", cases(), ids=lambda case: case.name)
def test_verdict(case):
    report = refonnx.diff(case.model, case.feeds, case.backend)
    assert report.verdict == ("match" if case.sound else "mismatch"), str(report)


SOUND = tomllib.loads(Path(__file__).with_name("sound.toml").read_text())["case"]


@pytest.mark.parametrize("case", SOUND, ids=lambda case: case["name"])
def test_onnxruntime_is_not_accused(case):
    feeds = {
        name: np.array(x["data"], x["dtype"]).reshape(x["shape"])
        for name, x in case["feeds"].items()
    }
    report = refonnx.diff(onnx.parser.parse_model(case["model"]), feeds, case["backend"])
    assert report.verdict == "match", str(report)


def test_a_few_elements_of_a_long_recurrence_may_stray_but_not_far(tmp_path):
    rng = np.random.default_rng(5)
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["" : 17]> g (float[3,251,4] x, float[1,516,4] w, '
        "float[1,516,129] r) => (float[3,1,251,129] y) { y = LSTM<hidden_size = 129>(x, w, r) }"
    )
    shapes = {"x": (3, 251, 4), "w": (1, 516, 4), "r": (1, 516, 129)}
    feeds = {name: np.float32(rng.normal(0, 0.5, shape)) for name, shape in shapes.items()}
    (y,) = refonnx.run(model, feeds)
    saved = refonnx.compare(model, feeds, [y + 1]).save(tmp_path / "case")
    allowed = np.load(saved / "tolerances.npz")["output_0"]
    for times, verdict in (2, "match"), (20, "mismatch"):
        moved = y.copy()
        moved[2, 0, 7, 7] += times * allowed[2, 0, 7, 7]
        assert refonnx.compare(model, feeds, [moved]).verdict == verdict


def test_signed_bytes_may_be_dequantised_through_unsigned_ones():
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["" : 21]> g (int8[3] q) => (float[3] y) '
        "<float s = {0.122916676}> { y = DequantizeLinear(q, s) }"
    )
    q, scale = np.int8([0, 1, -5]), np.float32(0.122916676)
    shifted = (q + 127.0) * np.float64(scale) - np.float64(127 * scale)
    assert shifted[0] != 0
    assert refonnx.compare(model, {"q": q}, [np.float32(shifted)]).verdict == "match"
    assert refonnx.compare(model, {"q": q}, [(q + np.float32(1e-3)) * scale]).verdict == "mismatch"
