"""Values that a device recorded, inner ones included."""

import pickle

import numpy as np
import pytest

import refonnx
from benchmarks.precisions import in_float
from refonnx.differential.output.standalone import check_in_a_child
from tests.differential.networks import FEEDS, block, dump_of, with_gain
from tests.support import parse

HALF_FEEDS = {"x": FEEDS["x"].astype(np.float16)}


@pytest.mark.parametrize("names", ["qksmpahty", "py", "h"])
def test_a_sound_dump_matches_and_says_what_it_lacks(names):
    report = refonnx.compare(block(), FEEDS, dump_of(block(), names=names[::-1]))
    assert report.verdict == "match"
    assert [row.name for row in report.layers] == list(names)
    assert report.to_dict()["not_recorded"] == [x for x in "qksmpahty" if x not in names]
    assert ("'y': not recorded" in str(report)) == ("y" not in names)


@pytest.mark.parametrize(("name", "node"), [("q", "project"), ("p", "weigh"), ("t", "bend")])
@pytest.mark.parametrize(("dtype", "feeds"), [("float32", FEEDS), ("float16", HALF_FEEDS)])
def test_only_the_node_that_made_the_error_is_wrong(name, node, dtype, feeds):
    dump = dump_of(in_float(with_gain(name), dtype), feeds)
    report = refonnx.compare(in_float(block(), dtype), feeds, dump)
    assert (report.verdict, report.culprit.name) == ("mismatch", node)
    (wrong,) = (row for row in report.layers if row.verdict != "match")
    assert (wrong.node, wrong.error) == (node, pytest.approx(0.05, rel=0.05))
    assert report.outputs[0].verdict == "mismatch"


def test_a_fault_between_two_recorded_values_names_the_stretch():
    report = refonnx.compare(block(), FEEDS, dump_of(with_gain("a"), names="pty"))
    nodes = [node["name"] for node in report.to_dict()["region"]["nodes"]]
    assert (report.verdict, report.culprit, nodes) == ("mismatch", None, ["mix", "widen", "bend"])


def test_a_wrong_inner_value_is_a_mismatch_although_the_outputs_are_right():
    dump = dump_of(block())
    dump["k"] = dump["k"].T
    report = pickle.loads(pickle.dumps(refonnx.compare(block(), FEEDS, dump)))
    assert (report.verdict, report.culprit.name) == ("mismatch", "turn")


def test_a_device_that_was_given_other_inputs():
    other = {"x": FEEDS["x"] * 2}
    report = refonnx.compare(block(), FEEDS, other | dump_of(block(), other))
    assert (report.verdict, report.to_dict()["first_wrong"]) == ("mismatch", "x")


def test_inputs_alone_prove_nothing():
    assert refonnx.compare(block(), FEEDS, FEEDS).verdict == "inconclusive"


def test_halves_for_a_float32_model_need_to_be_announced():
    sound, faulty = (dump_of(in_float(x, "float16"), HALF_FEEDS) for x in (block(), with_gain("h")))
    assert "--computes-in float16" in str(refonnx.compare(block(), FEEDS, sound))
    assert refonnx.compare(block(), FEEDS, sound, computes_in="float16").verdict == "match"
    assert refonnx.compare(block(), FEEDS, faulty, computes_in="float16").culprit.name == "widen"


def test_an_overflow_on_the_device_is_named():
    model = parse("g (float[2] x) => (float[2] y) { s = Mul(x, x) y = Sqrt(s) }")
    dump = {"s": np.float16([4, np.inf]), "y": np.float16([2, np.inf])}
    report = refonnx.compare(model, {"x": [2, 300]}, dump, computes_in="float16")
    assert (report.verdict != "match", "overflow" in report.layers[0].note) == (True, True)


def test_an_unknown_name_suggests_the_near_one():
    model = parse("g (float[1] x) => (float[1] y) { hidden = Neg(x) y = Abs(hidden) }")
    with pytest.raises(refonnx.FeedError, match="did you mean 'hidden'"):
        refonnx.compare(model, {"x": [1]}, {"hiden": np.float32([-1])})


def test_the_module_of_the_culprit_is_shown():
    model = block()
    scope = ": __main__.Net/attn.out: torch.nn.modules.linear.Linear/linear: aten.linear.default"
    model.graph.node[6].metadata_props.add(key="namespace", value=scope)
    report = refonnx.compare(model, FEEDS, dump_of(with_gain("h")))
    assert "module       attn.out (Linear)" in str(report)


def test_the_wrong_layer_is_saved_as_a_failing_test(tmp_path):
    report = refonnx.compare(block(), FEEDS, dump_of(with_gain("t"), names="ht"))
    (saved,) = report.save(tmp_path / "bug").glob("test_*.py")
    with pytest.raises(AssertionError, match="are wrong"):
        check_in_a_child(str(saved), 60)


def test_a_twin_that_lacks_room_does_not_allow_everything():
    x = np.linspace(1, 2, 5000, dtype=np.float32)
    model = parse("g (float[N] x) => (float[N] y) { a = Add(x, x) y = Mul(a, x) }")
    wrong = 2 * x * x * np.float32(1.01)
    with pytest.raises(refonnx.LimitError):
        refonnx.compare(model, {"x": x}, wrong, limits=refonnx.Limits(memory=x.nbytes + 8))


def test_constants_and_sizes_alone_prove_nothing():
    nodes = "c = Constant<value_floats = [1.0, 2.0]>() n = Neg(c) s = Shape(x) m = Mul(x, n)"
    model = parse(f"g (float[2] x) => (float[2] y) {{ {nodes} y = Reshape(m, s) }}")
    dump, feeds = {"c": [1, 2], "n": [-1, -2], "s": [2]}, {"x": [3, 4]}
    assert refonnx.compare(model, feeds, dump).verdict == "inconclusive"
    assert refonnx.compare(model, feeds, dump | {"m": [-3, -8]}).verdict == "match"


def test_a_softmax_after_an_infinite_mask_in_halves_is_named():
    model = parse(
        "g (float16[3] x, float16[3] m) => (float16[3] y) { s = Add(x, m) y = Softmax(s) }"
    )
    feeds = {"x": np.float16([1, 1, 1]), "m": np.float16([0, 0, -np.inf])}
    sound, faulty = (
        refonnx.compare(model, feeds, {"s": [1, 1, -np.inf], "y": np.float16([p, p, 0])})
        for p in (0.5, 0.525)
    )
    assert (sound.verdict, faulty.culprit.op_type) == ("match", "Softmax")
