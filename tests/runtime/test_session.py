import pickle
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import onnx
import pytest

import refonnx
from refonnx.ops.standard import sequences
from tests.support import assert_same, parse, run_node

CHAIN = parse("""g (float[N] x, float[N] y) => (float[N] z, int64[1] n) {
    [sum] s = Add(x, y)
    z = Sub(s, x)
    n = Shape(z)
}""")
FEEDS = {"x": np.float32([2**24, 1]), "y": np.float32([1, 2])}


def test_outputs_are_a_tuple_that_takes_names():
    outputs = refonnx.run(CHAIN, FEEDS)
    z, n = outputs
    assert isinstance(outputs, tuple)
    assert outputs["z"] is outputs[0] is z
    assert outputs[-1] is n
    assert list(dict(outputs)) == ["z", "n"]
    assert_same(pickle.loads(pickle.dumps(outputs))["n"], np.int64([2]))
    with pytest.raises(KeyError, match="no output 'w'"):
        outputs["w"]


def test_a_model_is_a_proto_bytes_or_a_path(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(CHAIN, path)
    for source in (CHAIN, CHAIN.SerializeToString(), path, str(path)):
        assert_same(refonnx.run(source, FEEDS)["z"], np.float32([0, 2]))


def test_inputs_and_outputs_are_described():
    session = refonnx.Session(CHAIN)
    assert [(i.name, i.type, i.shape) for i in session.inputs] == [
        ("x", "tensor(float)", ("N",)),
        ("y", "tensor(float)", ("N",)),
    ]
    assert [(o.name, o.dtype, o.shape) for o in session.outputs][1] == ("n", np.int64, (1,))


def test_any_value_can_be_asked_for_with_only_the_feeds_it_needs():
    model = parse("g (float[1] x, float[1] y) => (float[1] z) { t = Neg(x)  z = Add(t, y) }")
    session = refonnx.Session(model)
    assert_same(session.run({"x": np.float32([3])}, outputs=["t"])["t"], np.float32([-3]))
    with pytest.raises(refonnx.FeedError, match="unknown output 'zz': did you mean 'z'"):
        session.run({}, outputs=["zz"])


def test_float64_precision_rounds_nothing_between_nodes():
    z, n = refonnx.run(CHAIN, FEEDS, precision="float64")
    assert_same(z, np.float64([1, 2]))
    assert_same(n, np.int64([2]))


def test_float64_precision_reaches_casts_constants_and_subgraphs():
    model = parse("""g (float[1] x, bool c) => (float16[1] y) {
        h = Cast<to = 10>(x)
        y = If(c) <
            then_branch = t () => (float16[1] a) {
                k = Constant<value_float = 2.0>()  kh = CastLike(k, h)  a = Mul(h, kh) },
            else_branch = e () => (float16[1] b) { b = Identity(h) }>
    }""")
    feeds = {"x": np.float32([2049]), "c": np.array(True)}
    assert_same(refonnx.run(model, feeds)[0], np.float16([4096]))
    assert_same(refonnx.run(model, feeds, precision="float64")[0], np.float64([4098]))


def test_float64_precision_still_checks_declared_types():
    with pytest.raises(refonnx.ModelError, match="mixed operand types"):
        run_node("Add", np.float32(1), np.float16(1), options={"precision": "float64"})


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.int8, np.uint64])
def test_rank_0_results_are_arrays_of_the_declared_type(dtype):
    assert_same(run_node("Div", np.array(6, dtype), np.array(2, dtype)), np.array(3, dtype))


def test_trace_shows_every_node_in_order():
    steps = list(refonnx.Session(CHAIN, kernels=False).trace(FEEDS))
    assert [step.node.op_type for step in steps] == ["Add", "Sub", "Shape"]
    assert {step.implementation for step in steps} == {"numpy"}
    assert all(step.seconds >= 0 for step in steps)
    assert_same(steps[1].inputs["s"], np.float32([2**24, 3]))
    assert_same(steps[1].outputs[0], np.float32([0, 2]))
    with pytest.raises(ValueError, match="read-only"):
        steps[0].outputs[0][0] = 1


def test_outputs_share_no_memory_with_feeds_the_model_or_each_other():
    model = parse("""g (float[2] x) => (float[2] x, float[2] w, float[2] a, float[1,2] b,
        float[2] c, float[2] d, float[2] k, seq(float[2]) s)
        <float[2] w = {1, 2}, int64[2] shape = {1, 2}> {
        a = Identity(x)  b = Reshape(w, shape)  c = Neg(x)  d = Identity(c)
        k = Constant<value = float[2] {5, 6}>()  s = SequenceConstruct(x, c)
    }""")
    session, x = refonnx.Session(model), np.float32([3, 4])
    *tensors, sequence = session.run({"x": x})
    expected = [tensor.copy() for tensor in tensors]
    for index, tensor in enumerate([*tensors, *sequence]):
        tensor[...] = index
    assert [tensor.flat[0] for tensor in [*tensors, *sequence]] == list(range(9))
    assert x.flags.writeable
    assert_same(x, np.float32([3, 4]))
    assert_same(session.run({"x": x})[:-1], expected)


def test_a_session_does_not_follow_later_edits_to_its_model():
    model = parse("g (float x) => (float y) <float w = {1}> { y = Add(x, w) }")
    session = refonnx.Session(model)
    model.graph.initializer[0].float_data[0] = 5
    assert session.run({"x": 1.0})[0] == 2


def test_no_numpy_warning_or_error_state_leaks():
    model = parse("g (float[2] x) => (float[2] z) { y = Log(x)  z = Div(y, x) }")
    with warnings.catch_warnings(), np.errstate(all="raise"):
        warnings.simplefilter("error")
        (z,) = refonnx.run(model, {"x": np.float32([0, -1])})
        for _ in refonnx.Session(model).trace({"x": np.float32([0, -1])}):
            assert np.geterr()["divide"] == "raise"
    assert_same(z, np.float32([-np.inf, np.nan]))


def test_the_seed_decides_random_draws():
    model = parse("""g () => (float[8] a, float[8] b) {
        a = RandomUniform<shape = [8]>()  b = RandomUniform<shape = [8]>() }""")
    session = refonnx.Session(model, seed=1)
    a, b = session.run()
    assert_same(session.run(), [a, b])
    assert_same(session.run(outputs=["b"])[0], b)
    assert not np.array_equal(a, b)
    assert not np.array_equal(a, refonnx.run(model, seed=2)[0])


def test_one_session_serves_several_threads():
    session = refonnx.Session(CHAIN)

    def run(value):
        x = np.full(50_000, value, np.float32)
        return session.run({"x": x, "y": x})["z"]

    with ThreadPoolExecutor(4) as pool:
        for value, z in enumerate(pool.map(run, range(32))):
            assert_same(z, np.full(50_000, value, np.float32))


def test_an_error_names_cause_node_version_and_operands():
    with pytest.raises(refonnx.ExecutionError) as caught:
        refonnx.run(CHAIN, {"x": np.float32([1, 2]), "y": np.float32([1, 2, 3])})
    assert str(caught.value).splitlines() == [
        "shapes [2] and [3] cannot be broadcast together",
        "  at node 'sum': Add-14(float32[2], float32[3])",
    ]


@pytest.mark.parametrize(
    "options",
    [{"precision": "float32"}, {"threads": 0}, {"threads": 1.5}, {"seed": None}, {"limits": 5}],
)
def test_bad_options_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        refonnx.Session(CHAIN, **options)


def test_outputs_know_their_names():
    outputs = refonnx.run(CHAIN, FEEDS)
    assert "z" in outputs
    assert "s" not in outputs


def test_options_may_be_numpy_integers():
    model = parse("g () => (float[4] y) { y = RandomNormal <shape = [4]> () }")
    outputs = refonnx.run(model, seed=np.int64(3), threads=np.int32(2))
    assert_same(outputs, refonnx.run(model, seed=3))


def test_a_time_limit_leaves_out_the_callers_time_between_steps(monkeypatch):
    steps = refonnx.Session(CHAIN, limits=refonnx.Limits(seconds=600)).trace(FEEDS)
    next(steps)
    later = time.monotonic() + 3600
    monkeypatch.setattr(time, "monotonic", lambda: later)
    assert len(list(steps)) == 2


BRANCH = "b () => (float[2] r) { r = RandomNormalLike(x) }"
DRAW = '<domain: "local", opset_import: ["" : 21]> Draw (p) => (q) { q = RandomNormalLike(p) }'


@pytest.mark.parametrize(
    "node", ["local.Draw(x)", f"If <then_branch = {BRANCH}, else_branch = {BRANCH}> (c)"]
)
def test_a_draw_does_not_depend_on_which_outputs_are_asked_for(node):
    graph = f"g (float[2] x, bool c) => (float[2] a, float[2] b) {{ a = {node}\n b = {node} }}"
    session = refonnx.Session(parse(f"{graph}\n{DRAW}", imports='"local" : 1'))
    feeds = {"x": FEEDS["x"], "c": True}
    a, b = session.run(feeds)
    assert (a != b).all()
    assert_same(session.run(feeds, ["b"])[0], b)


def test_plans_for_chosen_outputs_do_not_pile_up():
    session = refonnx.Session(CHAIN)
    for count in range(1, 200):
        assert len(session.run(FEEDS, ["s"] * count)) == count
    assert len(session._partial_plans) < 100


def test_float64_keeps_the_type_of_an_empty_sequence():
    model = parse("g (seq(float[?]) s, int64[1] t) => (seq(float[?]) y) {y = SequenceInsert(s, t)}")
    with pytest.raises(refonnx.ExecutionError, match="cannot mix element types"):
        refonnx.run(model, {"s": [], "t": [1]}, precision="float64")


def test_float64_fills_a_sequence_in_place(monkeypatch):
    model = parse("""g (int64 n, float[2] x) => (seq(float[2]) y) {
        empty = SequenceEmpty()
        y = Loop <body = b (int64 i, bool c, seq(float[2]) s) => (bool c, seq(float[2]) t) {
            t = SequenceInsert(s, x)
        }> (n, "", empty)
    }""")
    filled, insert = [], sequences.insert_in_place

    def recording(sequence, index, tensor):
        filled.append(sequence)
        insert(sequence, index, tensor)

    monkeypatch.setattr(sequences, "insert_in_place", recording)
    (y,) = refonnx.run(model, {"n": 5, "x": FEEDS["x"]}, precision="float64")
    assert_same(y, [FEEDS["x"].astype(np.float64)] * 5)
    assert len(set(map(id, filled))) == 1
