"""What `compare` sees in each output on its own, and what it says of that."""

import json
import runpy

import numpy as np
import pytest
from onnx import numpy_helper

import refonnx
from tests.differential.rigs import BF16, F16, F32, graph, mlp, normal, ort, product


def saved_test_fails(report, folder):
    (script,) = report.save(folder).glob("test_*.py")
    with pytest.raises(AssertionError):
        runpy.run_path(str(script), run_name="__main__")


def quantised(rng, layers=4, rows=256):
    body, weights = "", {"s": F32(0.03), "z": np.uint8(128), "ws": F32(1 / 768)}
    for i in range(layers):
        weights[f"w{i}"] = np.clip(normal(256, 256, std=48), -63, 63).astype(np.int8)
        body += f"""d{i} = DequantizeLinear(x{i}, s, z) e{i} = DequantizeLinear(w{i}, ws)
            m{i} = MatMul(d{i}, e{i}) x{i + 1} = QuantizeLinear(m{i}, s, z) """
    fed = {"x0": np.clip(normal(rows, 256, std=35, mean=128), 0, 255).astype(np.uint8)}
    return graph(body, fed, weights, f"x{layers}")


PLACES = {"row": np.s_[5], "channel": np.s_[:, 70], "tile": np.s_[20:36, 100:116]}


@pytest.mark.parametrize("place", PLACES)
def test_an_error_in_one_place_is_seen_although_each_element_passes(place, rng, tmp_path):
    case = graph(
        "y = MatMul(a, b)",
        {"a": normal(64, 4096, t=F16)},
        {"b": normal(4096, 128, t=F16, std=1 / 64)},
    )
    (y,) = refonnx.run(*case)
    y[PLACES[place]] += F16(0.08) * rng.choice(F16([-1, 1]), y[PLACES[place]].shape)
    report = refonnx.compare(*case, [y])
    assert report.verdict == "mismatch"
    assert report.to_dict()["discrepancy"]["pattern"] not in ("", "all")
    saved_test_fails(report, tmp_path / "saved")


@pytest.mark.parametrize(
    ("change", "pattern"),
    [
        (lambda y: y * F16(1.006), "a gain"),
        (lambda y: y + F16(0.005), "a bias"),
        (lambda y: y + np.sign(normal(*y.shape, t=F16)) * F16(0.04), "all"),
    ],
)
def test_a_gain_or_a_bias_is_seen_far_below_the_noise(change, pattern, rng, tmp_path):
    case = product(F16, 4096)
    (y,) = refonnx.run(*case)
    report = refonnx.compare(*case, [change(y)])
    assert (report.verdict, report.to_dict()["discrepancy"]["pattern"]) == ("mismatch", pattern)
    saved_test_fails(report, tmp_path / "saved")


@pytest.mark.parametrize("place", [np.s_[:], np.s_[:, 70], *PLACES.values()])
def test_integers_after_a_cascade_of_ties_are_still_checked(place, rng):
    case = quantised(rng)
    (y,) = ort(*case)
    assert refonnx.compare(*case, [y]).verdict == "match"
    y[place] += np.uint8(1 if y[place].size == y.size else 8)
    assert refonnx.compare(*case, [y]).verdict == "mismatch"


@pytest.mark.parametrize("dtype", [F16, BF16, F32])
@pytest.mark.parametrize(
    "body", ["y = Tanh(x)", "y = Gelu(x)", "y = Softmax(x)", "y = Attention(x, x, x)"]
)
@pytest.mark.parametrize("size", [1e-4, 1e-2])
def test_zeros_are_no_match_for_small_values(body, size, dtype, rng):
    case = graph(body, {"x": normal(1, 1, 16, 4096, t=dtype, std=size)}, opset=23)
    (y,) = refonnx.run(*case)
    assert refonnx.compare(*case, [np.zeros_like(y)]).verdict != "match"


def test_arithmetic_in_16_bits_is_no_excuse_for_a_useless_result(rng):
    case = mlp(BF16, 384, 5)
    (y,) = refonnx.run(*case)
    noise = normal(*y.shape) * np.sqrt(np.mean(F32(y) ** 2))
    verdicts = [
        refonnx.compare(*case, [(F32(y) + share * noise).astype(BF16)]).verdict
        for share in (0.005, 0.06, 0.3)
    ]
    assert verdicts[0] == "match" and verdicts[1] != "match" and verdicts[2] == "mismatch"


def test_each_output_has_its_own_verdict_and_figures(rng):
    case = graph(
        "h = Exp(x) y = MatMul(h, w) n = Neg(x)",
        {"x": normal(8, 512)},
        {"w": normal(512, 4)},
        "h y n",
    )
    h, y, n = refonnx.run(*case)
    report = refonnx.compare(*case, [h, y * F32(1.01), n])
    assert [(row.name, row.verdict, row.checked) for row in report.outputs] == [
        ("h", "match", 1), ("y", "mismatch", 1), ("n", "match", 1)
    ]  # fmt: skip
    first, second, third = report.outputs
    assert (first.error, first.max_error, first.cosine) == (0, 0, pytest.approx(1))
    assert 1e-7 < first.allowed < 1e-5 and third.allowed == 0
    assert second.error == pytest.approx(0.01, rel=1e-3) and second.allowed < 1e-4
    assert second.max_error == pytest.approx(0.01 * np.abs(y).max(), rel=1e-3)
    assert "'y': mismatch, error 0.01, allowed" in str(report)
    document = json.loads(json.dumps(report.to_dict(), allow_nan=False))
    assert document["outputs"][1]["error"] == second.error


@pytest.mark.parametrize("dtype", [F16, F32])
def test_a_match_says_how_small_an_error_would_have_shown(dtype, rng):
    case = mlp(dtype, 256, 3)
    (y,) = refonnx.run(*case)
    (row,) = refonnx.compare(*case, [y]).outputs
    assert (row.verdict, row.error) == ("match", 0)
    noise = normal(*y.shape) * np.sqrt(np.mean(F32(y) ** 2))
    assert (
        refonnx.compare(*case, [(y + 2 * row.allowed * noise).astype(dtype)]).verdict == "mismatch"
    )


def test_a_backend_without_a_result_still_has_rows():
    def refuse(*_):
        raise NotImplementedError

    (row,) = refonnx.diff(*product(F32, 4), refuse).outputs
    assert (row.verdict, row.checked, row.error, row.allowed) == ("unsupported", 0, None, None)


def test_an_unchecked_output_is_not_carried_by_a_larger_one(rng):
    case = graph("h = Neg(x) y = RandomUniform<shape = [2]>()", {"x": normal(999)}, (), "h y")
    report = refonnx.compare(*case, [-case[1]["x"], F32([7, 7])])
    assert [report.verdict, *(row.verdict for row in report.outputs)] == [
        "inconclusive",
        "match",
        "inconclusive",
    ]


NORM = "[square] p = Pow(x, two) m = ReduceMean(p, last) r = Sqrt(m) y = Div(x, r)"


def test_an_overflow_has_two_legal_results_and_is_named(rng):
    x = normal(4, 64, t=F16, std=400)
    case = graph(NORM, {"x": x}, {"two": F16(2), "last": np.int64([-1])})
    wide = (F32(x) / np.sqrt(np.mean(F32(x) ** 2, -1, keepdims=True))).astype(F16)
    for result, followed in ((wide, "wide"), (np.zeros_like(x), "declared")):
        report = refonnx.compare(*case, [result])
        assert (report.verdict, report.to_dict()["overflow"]["followed"]) == ("match", followed)
        assert "float16 overflows in Pow, node 'square'" in str(report)
    assert refonnx.compare(*case, [wide / 2]).verdict != "match"
    assert refonnx.compare(*case, [wide * F16(1.03)]).verdict != "match"


def test_an_overflow_that_changes_no_output_is_not_mentioned(rng):
    mask = F16([0, 0, -65504, -65504])
    case = graph(
        "s = Add(x, mask) y = Softmax(s)", {"x": normal(8, 4, t=F16, std=40)}, {"mask": mask}
    )
    assert refonnx.diff(*case, ort).to_dict()["overflow"] is None


ROW_WISE = {
    "MatMul": ("MatMul(p, w)", {"w": (8, 8)}),
    "Conv": ("Conv(p, w)", {"w": (3, 8, 1, 1)}),
    "Softmax": ("Softmax(p)", {}),
    "LayerNormalization": ("LayerNormalization(p, w)", {"w": (8,)}),
    "ReduceSum": ("ReduceMax<axes = [3]>(p)", {}),
}


@pytest.mark.parametrize("operator", ROW_WISE)
def test_one_open_row_masks_only_what_it_reaches(operator, rng):
    text, shapes = ROW_WISE[operator]
    s = normal(2, 8, 8, 8)
    s[1, 2, 3] = -np.inf
    case = graph(
        f"p = Softmax(s) y = {text}",
        {"s": s},
        {k: normal(*shape) for k, shape in shapes.items()},
        opset=17,
    )
    (y,) = refonnx.run(*case)
    reached = np.isnan(y)
    report = refonnx.compare(*case, [np.where(reached, F32(7), y)])
    assert (report.verdict, report.checked) == ("match", 1 - reached.mean())
    assert refonnx.compare(*case, [y * F32(1.001)]).verdict == "mismatch"


def test_a_convention_is_not_named_for_a_fault_that_it_would_only_hide(rng):
    text = """r = Sqrt(d) n = Cast<to = 7>(r) f = Cast<to = 1>(n) s = Div(x, f) y = Softmax(s)"""
    case = graph(text, {"x": normal(4, 16), "d": np.array(70, F32)})
    (y,) = refonnx.run(case[0], case[1] | {"x": 2 * case[1]["x"]})
    report = refonnx.compare(*case, [y])
    assert (report.verdict, report.conventions) == ("mismatch", ())
    cast = graph("y = Cast<to = 7>(x)", {"x": F32([1.7, 2.7])})
    assert refonnx.compare(*cast, [np.int64([2, 3])]).conventions == ("cast-truncates",)
    assert refonnx.compare(*cast, [np.int64([20, 3])]).conventions == ()


def test_the_rows_that_a_cache_leaves_unspecified_count_for_nothing(rng):
    feeds = {name: normal(1, 1, 16) for name in "qkv"} | {
        name: normal(1, 2, 64, 8) for name in ("pk", "pv")
    }
    case = graph(
        """y, nk, nv = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 2>
        (q, k, v, pk, pv, last, total)""",
        feeds,
        {"last": np.int32([3]), "total": np.int32(4)},
        "y nk nv",
        domain=', "com.microsoft" : 1',
    )
    y, keys, values = refonnx.run(*case)
    keys[:, :, 4:] = 7
    report = refonnx.compare(*case, [y, keys, values])
    assert (report.verdict, report.checked) == ("match", 1)
    keys[:, :, 3] = 7
    assert refonnx.compare(*case, [y, keys, values]).verdict == "mismatch"


@pytest.mark.parametrize("size", [65536, 262144])
def test_small_probabilities_are_held_to_their_own_scale(size, rng):
    case = graph("y = Softmax(x)", {"x": normal(2, size, t=F16)})
    (y,) = refonnx.run(*case)
    assert refonnx.compare(*case, [y * F16(0.85)]).verdict != "match"


@pytest.mark.parametrize(
    ("body", "mean", "std"), [("y = Sigmoid(x)", -17, 0.1), ("a = Mul(x, x) y = Tanh(a)", 0, 1e-14)]
)
def test_zeros_are_no_match_for_a_tail(body, mean, std, rng):
    case = graph(body, {"x": normal(64, mean=mean, std=std)})
    assert refonnx.compare(*case, [np.zeros(64, F32)]).verdict != "match"


def test_an_index_must_be_one_that_a_near_tie_gives(rng):
    text = "m = MatMul(x, w) y = ArgMax<axis = 1, keepdims = 0>(m)"
    case = graph(text, {"x": normal(64, 256, t=BF16)}, {"w": normal(256, 100, t=BF16)})
    scores = F32(case[1]["x"]) @ F32(numpy_helper.to_array(case[0].graph.initializer[0]))
    assert refonnx.compare(*case, [scores.argmax(1)]).verdict == "match"
    closest = np.diff(np.sort(scores)[:, -2:]).argmin()
    wrong = scores.argmax(1)
    wrong[closest] = scores[closest].argmin()
    assert refonnx.compare(*case, [wrong]).verdict != "match"


def test_one_element_that_is_far_off_is_no_match_under_any_tolerance(rng):
    case = graph(
        "y = LayerNormalization(x, g)", {"x": normal(64, 768, mean=1000)}, {"g": np.ones(768, F32)}
    )
    (y,) = refonnx.run(*case)
    y.flat[y.argmax()] /= 2
    assert refonnx.compare(*case, [y]).verdict != "match"


def test_lost_accuracy_is_not_put_down_to_a_convention(rng):
    case = graph(
        'y = Resize<mode = "linear">(x, "", s)',
        {"x": normal(1, 5, t=np.float64)},
        {"s": F32([1, 1.7])},
    )
    (y,) = refonnx.run(*case)
    report = refonnx.compare(*case, [y * (1 + 5e-5)])
    assert (report.verdict, report.conventions) == ("mismatch", ())
