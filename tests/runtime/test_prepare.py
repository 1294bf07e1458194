"""Shared bindings, folding, widened weights and fusion change no bit and no error."""

import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx import helper, numpy_helper

import refonnx
from refonnx.native import cpu_level
from refonnx.runtime import prepare
from refonnx.runtime.session import run_with_hook
from refonnx.values.dtypes import BFLOAT16
from tests.support import assert_same, node_model, parse, type_of

needs_kernels = pytest.mark.skipif(cpu_level() is None, reason="the kernels are not built")


def model_of(nodes, feeds, outputs="y", **constants):
    model = parse(f"g () => ({outputs}) {{ {nodes} }}")
    model.graph.input.extend(helper.make_value_info(k, type_of(x)) for k, x in feeds.items())
    model.graph.initializer.extend(numpy_helper.from_array(x, k) for k, x in constants.items())
    return model


def bits(outputs):
    return [(y.dtype, y.shape, y.tobytes()) for y in outputs]


def checked(model, feeds, **options):
    """A session whose later runs give what a run node by node does."""
    session = refonnx.Session(model, **options)
    expected = bits(run_with_hook(session, feeds, None, lambda event: None))
    for _ in range(3):
        assert bits(session.run(feeds)) == expected
    return session


def prepared(session):
    """The steps that are left to run."""
    ((plan, _),) = session._preparer._starts.values()
    return ["fused" if step.fused else step.node.op_type for step, _ in plan.steps]


@pytest.fixture
def programs(monkeypatch):
    """Whether each call of a fused program gave a result."""
    from refonnx.native import chains

    served, launch = [], chains.launch

    def counted(*arguments):
        served.append((result := launch(*arguments)) is not NotImplemented)
        return result

    monkeypatch.setattr(chains, "launch", counted)
    return served


INTEGER_NODES = [f"{op}(A, B)" for op in ("Add", "Sub", "Mul", "Div", "Max", "Min")]
INTEGER_NODES += ["Relu(A)", "Neg(A)", "Abs(A)", "Clip(A, two, s)", "Where(mask, A, B)"]
FLOAT_NODES = [f"{op}(A)" for op in ("Exp", "Log", "Tanh", "Erf", "Sigmoid", "Sqrt", "Gelu")]
FLOAT_NODES += ["Sum(A, B)", "Pow(A, two)", "Pow(A, s)", 'Gelu <approximate = "tanh"> (A)']
FLOAT_NODES += ["Softmax(A)", *INTEGER_NODES * 3]


def random_graph(rng, dtype, shape):
    normal = np.random.default_rng(rng.randrange(99)).normal
    sizes = {"x": shape, "z": shape, "row": shape[1:], "column": (shape[0], 1), "s": ()}
    feeds = {name: np.asarray(normal(0, 3, size)).astype(dtype) for name, size in sizes.items()}
    feeds["mask"] = normal(size=shape) > 0
    if dtype != np.int32 and rng.random() < 0.3:
        feeds["x"].flat[:5] = feeds["z"].flat[4::-1] = [np.nan, -0.0, np.inf, 0, -np.nan]
    if rng.random() < 0.2:
        feeds["z"] = np.asfortranarray(feeds["z"])
    names, nodes = ["x", "z", "row", "column", "x"], []
    for index in range(rng.choice([2, 5, 12, 80])):
        a, b = (
            names[-1] if rng.random() < 0.9 else rng.choice(names),
            rng.choice(names[:4] + names[-3:]),
        )
        node = rng.choice(INTEGER_NODES if dtype == np.int32 else FLOAT_NODES)
        node = node.replace("A,", f"{a},").replace("(A)", f"({a})").replace("B)", f"{b})")
        if rng.random() < 0.1:
            code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
            nodes += [
                f"less{index} = Less({a}, {b})",
                f"one{index} = Cast <to = {code}> (less{index})",
            ]
            node = f"Add({a}, one{index})"
        nodes.append(f"t{index} = {node}")
        names.append(f"t{index}")
    outputs = ", ".join(dict.fromkeys([names[-1], rng.choice(names[5:])]))
    return model_of("\n".join(nodes), feeds, outputs, two=np.array(2, dtype)), feeds


@needs_kernels
@pytest.mark.parametrize("shape", [(2, 3), (9, 20), (33, 70)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16, BFLOAT16, np.int32])
def test_fusion_changes_no_bit(dtype, shape, programs):
    rng = random.Random(0)
    for _ in range(14):
        checked(*random_graph(rng, dtype, shape))
    assert any(programs)


@needs_kernels
@pytest.mark.parametrize("shape", [(3, 3, 3), (2, 3, 4), (1, 5, 1), (20, 20, 20)])
def test_transposes_in_a_chain_change_no_bit_and_no_layout(shape, programs):
    rng, normal = random.Random(0), np.random.default_rng(0).normal
    for _ in range(12):
        feeds = {"x": normal(size=shape), "s": normal(size=()), "row": normal(size=shape[-1:])}
        sizes, nodes = {"x": shape, "t0": shape}, ["t0 = Add(x, row)"]
        for index in range(1, rng.choice([4, 9, 30])):
            last, perm = f"t{index - 1}", rng.choice([[2, 1, 0], [1, 2, 0], [0, 2, 1]])
            sizes[f"t{index}"], others = sizes[last], [k for k in sizes if sizes[k] == sizes[last]]
            node = f"{rng.choice(['Add', 'Sub', 'Max'])}({last}, {rng.choice(['s', *others[-3:]])})"
            if rng.random() < 0.4:
                sizes[f"t{index}"] = tuple(sizes[last][axis] for axis in perm)
                node = f"Transpose {f'<perm = {perm}>' * (perm[0] != 2)} ({last})"
            nodes.append(f"t{index} = {node}")
        # The order of this sum, and so its last bits, follow from the layout.
        nodes += [f"y = Identity(t{index})", f"total = ReduceSum(t{index})"]
        checked(model_of("\n".join(nodes), feeds, "y, total"), feeds)
    assert any(programs)


CHAIN = "a = Add(x, z)\n b = Mul(a, x)\n c = Sub(b, w)\n y = Relu(c)"
OPEN = "float[?] x, float[?] z, float[?] w"


def ones(**sizes):
    return {name: np.ones(size, np.float32) for name, size in sizes.items()}


@needs_kernels
def test_a_large_feed_is_fused_at_once_and_still_traced_node_by_node(programs):
    session = refonnx.Session(parse(f"g ({OPEN}) => (float[?] y) {{ {CHAIN} }}"))
    feeds = ones(x=1 << 18, z=1, w=1)
    assert_same(session.run(feeds)[0], feeds["x"])
    assert programs == [True]
    seen = []
    run_with_hook(session, feeds, None, lambda event: seen.append(event.step.node))
    assert [step.node for step in session.trace(feeds)] == seen
    assert [node.op_type for node in seen] == ["Add", "Mul", "Sub", "Relu"]
    assert_same(session.run(feeds, ["b"])[0], 2 * feeds["x"])


def messages(run, error):
    """Of a first run and of later ones."""
    found = set()
    for _ in range(3):
        with pytest.raises(error) as raised:
            run()
        found.add(str(raised.value))
    return found


def test_an_error_in_a_fused_group_names_its_node():
    session = refonnx.Session(parse(f"g ({OPEN}) => (float[?] y) {{ {CHAIN} }}"))
    (message,) = messages(lambda: session.run(ones(x=5000, z=1, w=7)), refonnx.ExecutionError)
    assert message.endswith(
        "together\n  at the node that makes 'c': Sub-14(float32[5000], float32[7])"
    )


def test_value_info_is_still_checked_in_a_fused_group():
    model = parse(f"g ({OPEN}) => (float[?] y) <float[5000] b> {{ {CHAIN} }}")
    session = checked(model, ones(x=5000, z=1, w=1), strict=True)
    (message,) = messages(lambda: session.run(ones(x=6000, z=1, w=1)), refonnx.ModelError)
    assert message.startswith("stale value_info: 'b'")


@pytest.mark.parametrize("register", [refonnx.op, refonnx.kernel])
def test_a_plug_in_is_neither_fused_nor_folded_nor_forgotten(register):
    feeds, registry, calls = ones(x=5000, z=5000), refonnx.Registry(), []
    model = model_of(f"w = Mul(k, k)\n {CHAIN}", feeds, **ones(k=1))
    checked(model, feeds, registry=registry)

    @register("Mul", registry=registry)
    def multiply(a, b):
        calls.append(a.size)
        return a * b

    checked(model, feeds, registry=registry)
    assert calls == [1, 5000] * 4


WEIGHTS = "t = Transpose(k)\n w = Exp(t)\n y = MatMul(x, w)"
K = np.float32([[0.1, 0.2], [0.3, 0.4]])


@pytest.mark.parametrize("options", [{}, {"kernels": False}, {"precision": "float64"}])
def test_constants_are_folded_and_outputs_stay_the_callers(options):
    feeds = {"x": K * 3}
    session = checked(model_of(WEIGHTS, feeds, "y, w", k=K), feeds, **options)
    assert prepared(session) == ["MatMul"]
    before = bits(outputs := session.run(feeds))
    outputs["w"][:] = 0
    assert bits(session.run(feeds)) == before


def test_an_initializer_that_is_fed_is_not_folded():
    session = checked(model_of(WEIGHTS, {"x": K, "k": K}, k=K), {"x": K}, kernels=False)
    for fill in (0, 0, -np.inf):
        (y,) = session.run(ones(x=(2, 2)) | {"k": np.full_like(K, fill)})
        assert_same(y, np.full_like(K, 2 * np.exp(fill)))


def test_what_is_random_or_holds_a_graph_or_is_no_tensor_is_not_folded():
    branch = "g () => (float[2, 2] inner) { inner = RandomNormalLike(k) }"
    nodes = (
        f"a = RandomUniformLike(k)\n b = If <then_branch = {branch}, else_branch = {branch}> (c)"
    )
    nodes += "\n s = SequenceConstruct(k)\n n = SequenceLength(s)"
    session = checked(model_of(nodes, {}, "a, b, n", k=K, c=np.array(True)), {})
    assert prepared(session) == ["RandomUniformLike", "If", "SequenceConstruct", "SequenceLength"]


@pytest.mark.parametrize("node", ["Reshape(k, shape)", "MatMul(x, k)"])
def test_errors_about_constants_come_on_every_run(node):
    feeds = ones(x=(1, 3))
    model = model_of(f"y = {node}", feeds, k=K, shape=np.int64([3]))
    session = refonnx.Session(model, kernels=False)
    (message,) = messages(lambda: session.run(feeds), refonnx.ExecutionError)
    assert "float32[2,2]" in message


@pytest.mark.parametrize(("budget", "left"), [(15, 3), (16, 2), (32, 1)])
def test_folding_keeps_to_its_budget(budget, left, monkeypatch):
    monkeypatch.setattr(prepare, "MOST_BYTES", budget)
    assert len(prepared(checked(model_of(WEIGHTS, {"x": K}, k=K), {"x": K}, kernels=False))) == left


def test_weights_are_widened_once():
    session = checked(model_of("y = MatMul(x, k)", {"x": K}, k=K), {"x": K}, kernels=False)
    assert session._preparer._spare.left == prepare._spare_bytes(session._memory) - 8 * K.size
    (step,) = session.trace({"x": K})
    assert_same(step.inputs["k"], K)


def test_threads_may_prepare_one_session_together():
    feeds = ones(x=5000, z=5000)
    model = model_of(f"w = Exp(k)\n {CHAIN}", feeds, k=np.zeros(1, np.float32))
    session = refonnx.Session(model)
    with ThreadPoolExecutor(4) as pool:
        for (y,) in pool.map(session.run, [feeds] * 40):
            assert_same(y, feeds["x"])


def test_nodes_share_a_binding_only_if_they_are_alike():
    x = np.float32([[-1, 2]])
    for _ in range(2):
        for alpha in (0.5, 0.25):
            for dtype in (np.float32, np.float16):
                (y,) = refonnx.run(*node_model("LeakyRelu", x.astype(dtype), alpha=alpha))
                assert_same(y, np.array([[-alpha, 2]], dtype))
        for opset, total in ((11, 1), (13, 2)):
            assert (
                refonnx.run(*node_model("Softmax", x, axis=0, opset=opset))[0].sum().round()
                == total
            )


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [("y = Neg(x)\n y = Neg(x)", "duplicate name"), ("a = Neg(x)\n y = Neg(b)", "undefined name")],
)
def test_a_node_seen_before_is_still_checked_for_its_names(nodes, cause):
    refonnx.Session(model_of("y = Neg(x)", {"x": K}))
    with pytest.raises(refonnx.ModelError, match=cause):
        refonnx.Session(model_of(nodes, {"x": K}))


def test_a_folded_slice_is_charged_for_the_tensor_that_it_keeps_alive(monkeypatch):
    monkeypatch.setattr(prepare, "MOST_BYTES", 1000)
    nodes = "a = Neg(k)\n s = Slice(a, start, end)\n b = Abs(k)\n y = Concat <axis = 0> (x, s, b)"
    feeds, bounds = ones(x=1), {"start": np.int64([0]), "end": np.int64([1])}
    session = checked(model_of(nodes, feeds, **ones(k=200), **bounds), feeds)
    ((_, constants),) = session._preparer._starts.values()
    folded = [x for name, x in constants.items() if name not in session._graph.constants]
    assert 0 < sum(x.base.nbytes for x in folded) <= 1000
