"""Limits are met with a LimitError. What could go wrong for the machine runs in a capped child."""

import multiprocessing
import os
import resource
import signal
import tracemalloc

import numpy as np
import pytest
from onnx import AttributeProto, TensorProto, helper

import refonnx
from refonnx import LimitError, Limits
from refonnx.runtime.session import graph_of, run_with_hook
from refonnx.values.memory import available_memory, cgroup_limits
from tests.inputs.fuzz import cap_memory
from tests.support import assert_same, node_model, parse, run_node

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")

ONE = np.float32([1])
HEAD = "g (float[1] x) => (float[1] y)"


def capped(check, kind=resource.RLIMIT_AS):
    """Run `check` in a child with 256 MB to spare, and 20 seconds of CPU."""

    def child():
        cap_memory(256 << 20, kind)
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
        check()

    run_node("Neg", ONE)  # Imports come before the cap.
    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    assert process.exitcode == 0


def refused(model, feeds=None, cause="memory limit", **options):
    with pytest.raises(LimitError) as caught:
        refonnx.run(model, feeds, **{"threads": 1} | options)
    assert cause in str(caught.value).splitlines()[0]


def view(*shape, dtype=np.float32):
    return np.broadcast_to(np.ones((), dtype), shape)


def large_results(n):
    """Nodes whose results have n * n elements."""
    yield node_model("ConstantOfShape", np.array([n, n]))
    yield node_model("Expand", ONE, np.array([n, n]))
    yield node_model("Tile", ONE, np.array([n * n]))
    yield node_model("Range", 0, n * n, 1)
    yield node_model("Pad", ONE, np.array([0, n * n]))
    yield node_model("OneHot", np.array([0]), n * n, np.float32([0, 1]))
    yield node_model("Resize", ONE, None, None, np.array([n * n]))
    yield node_model("Gather", view(1, n), np.zeros(n, int))
    yield node_model("Where", view(n, 1, dtype=bool), view(n), ONE)
    yield node_model("MatMul", view(n, 1), view(1, n))
    for name in ("Add", "Pow", "Max"):
        yield node_model(name, view(n, 1), view(n))
    for name in ("Neg", "Exp", "Relu", "Softmax", "Identity", "Transpose", "EyeLike", "Flatten"):
        yield node_model(name, view(n, n))
    yield node_model("Cast", view(n, n), to=TensorProto.INT64)
    yield node_model("Neg", view(n, n))[0], {"x0": view(n, n, dtype=">f4")}


@pytest.mark.parametrize("options", [{}, {"kernels": False}, {"precision": "float64"}], ids=str)
def test_a_tensor_too_large_for_the_machine(options):
    def check():
        for model, feeds in large_results(2**20):
            refused(model, feeds, **options)

    capped(check)


@pytest.mark.parametrize("kernels", [True, False])
def test_an_explicit_limit_is_met_before_the_memory_is_taken(kernels):
    run_node("Neg", ONE)
    tracemalloc.start()
    try:
        for model, feeds in large_results(2**11):
            refused(model, feeds, limits=Limits(memory=2**20), kernels=kernels)
        assert tracemalloc.get_traced_memory()[1] < 2**22
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("kernels", [True, False])
def test_an_explicit_limit_holds_for_results_a_few_times_their_operands(kernels):
    x, options = np.ones(100_000, np.uint8), {"limits": Limits(memory=150_000), "kernels": kernels}
    assert run_node("Abs", x, options=options).sum() == x.size
    refused(*node_model("Cast", x, to=TensorProto.FLOAT), **options)
    refused(*node_model("NonZero", x), **options)
    refused(*node_model("Concat", x, x, axis=0), **options)
    refused(*node_model("DequantizeLinear", x, ONE[0]), **options)


@pytest.mark.parametrize("kind", [resource.RLIMIT_AS, resource.RLIMIT_DATA])
def test_the_default_limit_is_what_the_process_can_have(kind):
    def check():
        limit = resource.getrlimit(kind)[0]
        assert available_memory() == limit
        refused(*node_model("ConstantOfShape", np.array([limit // 4 + 1])))
        # Under the limit as they are, and over it as float64.
        refused(*node_model("Sinh", view(limit // 6)))
        refused(*node_model("Cast", view(limit // 6), to=TensorProto.DOUBLE))
        refused(*node_model("ConstantOfShape", np.array([limit // 4 - 1])), cause="out of memory")

    capped(check, kind)


def test_control_group_limits_are_read_with_their_ancestors(tmp_path):
    files = {"a/memory.max": "100", "a/b/memory.max": "max", "memory/memory.limit_in_bytes": "200"}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    (tmp_path / "self").write_text("0::/a/b\n4:memory:/docker/x\n3:cpu:/a\n")
    assert cgroup_limits(tmp_path / "self", tmp_path) == [100, 200]


def external_model(graph, folder, sizes):
    """Each tensor is in a file of its own, whose zeros take no room on disk. The last byte is 7."""
    model = parse(graph)
    for name, size in sizes.items():
        with open(folder / name, "wb") as file:
            file.seek(size - 1)
            file.write(b"\7")
        tensor = model.graph.initializer.add(name=name, data_type=TensorProto.UINT8, dims=[size])
        tensor.data_location = TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value=name)
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    return folder / "m.onnx"


def test_data_over_2_gb_is_mapped_and_not_read(tmp_path):
    graph = "g (int64 i) => (uint8 y) { y = Gather(w, i) }"
    path = external_model(graph, tmp_path, {"w": 5 << 30})
    capped(lambda: assert_same(refonnx.run(path, {"i": -1})[0], np.uint8(7)), resource.RLIMIT_DATA)


def test_more_data_files_than_may_be_open(tmp_path):
    graph = "g (int64 i) => (uint8 y) { y = Gather(w119, i) }"
    path = external_model(graph, tmp_path, {f"w{k}": 1 << 20 for k in range(120)})

    def check():
        resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + 60,) * 2)
        assert refonnx.run(path, {"i": -1})[0] == 7

    capped(check)


ENDLESS = f"""{HEAD} {{ y = Loop("", "", x) <body = b (int64 i, bool c, float[1] v)
    => (bool c, float[1] v) {{}}> }}"""


def test_a_time_limit_ends_an_endless_loop():
    capped(lambda: refused(parse(ENDLESS), {"x": ONE}, "time limit", limits=Limits(seconds=0.05)))


def test_ctrl_c_ends_an_endless_loop():
    def check():
        session = refonnx.Session(parse(ENDLESS))
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        with pytest.raises(KeyboardInterrupt):
            session.run({"x": ONE})

    capped(check)


def test_a_loop_of_no_trips_does_not_wait_for_its_endless_body():
    model = parse("""g (float[1] x) => (float[0, ?] y) <int64 n = {0}> {
        y = Loop(n, "") <body = a (int64 j, bool d) => (bool d, float[?] r) {
            r = Loop("", "", x) <body = b (int64 i, bool c, float[1] v) => (bool c, float[1] v) {}>
        }> }""")
    capped(lambda: assert_same(refonnx.run(model, {"x": ONE})[0], np.zeros((0, 0), np.float32)))


@pytest.mark.parametrize("limits", [None, Limits(memory=2**23)])
@pytest.mark.parametrize(
    "nodes",
    [
        'y = Loop("", "") <body = b (int64 i, bool c) => (bool c, float[?] t) { t = Neg(x) }>',
        """e = SequenceEmpty() s = Loop("", "", e) <body = b (int64 i, bool c, seq(float[?]) v)
            => (bool c, seq(float[?]) w) { w = SequenceInsert(v, x) }>
        y = ConcatFromSequence<axis = 0, new_axis = 1>(s)""",
    ],
    ids=["scan output", "sequence"],
)
def test_what_a_loop_collects_cannot_grow_for_ever(nodes, limits):
    model = parse(f"g (float[?] x) => (float[?, ?] y) {{ {nodes} }}")
    capped(lambda: refused(model, {"x": view(2**20)}, "memory", limits=limits))


@pytest.mark.parametrize("depth", [65, 5000])
def test_subgraphs_nested_too_deeply(depth):
    model = parse("g (bool c) => (bool y0) {}")
    graph = model.graph
    for level in range(depth):
        node = graph.node.add(op_type="If", input=["c"], output=[f"y{level}"])
        node.attribute.add(name="else_branch", type=AttributeProto.GRAPH).g.output.add(name="c")
        graph = node.attribute.add(name="then_branch", type=AttributeProto.GRAPH).g
        graph.output.add(name=f"y{level + 1}" if level + 1 < depth else "c")
    refused(model, cause="nested")
    if depth < 100:
        refused(model.SerializeToString(), cause="nested")


def chain_of_functions(count, calls):
    header = '<domain: "f", opset_import: ["" : 21, "f" : 1]>'
    bodies = [calls.format(f"f.F{k + 1}") for k in range(count)] + ["y = Neg(x)"]
    functions = [f"{header} F{k} <g> (x) => (y) {{ {body} }}" for k, body in enumerate(bodies)]
    return parse(f"{HEAD} {{ y = f.F0(x) }} {' '.join(functions)}", imports='"f" : 1')


def test_functions_nested_too_deeply_or_expanding_exponentially():
    assert refonnx.run(chain_of_functions(60, "y = {}(x)"), {"x": ONE})[0] == -1
    refused(chain_of_functions(70, "y = {}(x)"), cause="nested")
    capped(lambda: refused(chain_of_functions(40, "t = {0}(x) y = {0}(t)"), cause="expand"))


def test_a_graph_attribute_that_doubles_at_each_call():
    inner = "b () => (z) { z = If <then_branch: graph = @g, else_branch: graph = @g> (x) }"
    model = chain_of_functions(
        30, "y = {} <g = " + inner.replace("{", "{{").replace("}", "}}") + "> (x)"
    )
    empty = helper.make_graph([], "g" * 1000, [], [])
    model.graph.node[0].attribute.append(helper.make_attribute("g", empty))
    capped(lambda: refused(model, cause="expand"))


def collecting(body, outputs=""):
    return parse(f"""g (seq(int64) s) => (seq(int64) y, seq(int64) s {outputs and ", int64[3] z"})
        <int64 n = {{3}}, int64 one = {{1}}> {{
        y {outputs and ", z"} = Loop(n, "", s) <body = b (int64 i, bool c, seq(int64) v)
            => (bool c, seq(int64) w {outputs}) {{ {body} }}> }}""")


@pytest.mark.parametrize(
    ("body", "in_place", "collected", "lengths"),
    [
        ("k = SequenceLength(v) w = SequenceInsert(v, i)", True, [9, 0, 1, 2], [1, 2, 3]),
        ("w = SequenceInsert(v, i) k = SequenceLength(v)", False, [9, 0, 1, 2], [1, 2, 3]),
        (
            "u = Identity(v) w = SequenceInsert(v, i) k = SequenceLength(u)",
            False, [9, 0, 1, 2], [1, 2, 3],
        ),
        ("u = SequenceInsert(v, i) k = SequenceLength(u) w = Identity(v)", False, [9], [2, 2, 2]),
        (
            """odd = Equal(i, one) w = If(odd) <
                then_branch = p () => (seq(int64) r) { r = SequenceInsert(v, i) },
                else_branch = q () => (seq(int64) t) { t = Identity(v) }> k = SequenceLength(w)""",
            True, [9, 1], [1, 2, 2],
        ),
        (
            """w = Loop(i, "", v) <body = p (int64 j, bool d, seq(int64) a)
                => (bool d, seq(int64) r) { r = SequenceInsert(a, j) }> k = SequenceLength(w)""",
            True, [9, 0, 0, 1], [1, 2, 4],
        ),
    ],
)  # fmt: skip
def test_a_sequence_grows_in_place_only_if_nothing_can_tell(body, in_place, collected, lengths):
    session = refonnx.Session(collecting(body, ", int64 k"))
    assert graph_of(session).steps[0].attributes["body"].carries_privately(2) == in_place
    y, s, z = session.run({"s": [9]})
    assert (y, s, z.tolist()) == (collected, [9], lengths)


def test_a_hook_sees_each_state_of_a_growing_sequence():
    session, events = refonnx.Session(collecting("w = SequenceInsert(v, i)")), []
    run_with_hook(session, {"s": []}, None, events.append)
    assert [len(event.outputs[0]) for event in events] == [1, 2, 3, 3]


def test_an_empty_tensor_costs_nothing_however_long():
    def check():
        x = np.zeros((2**40, 0, 2), np.float32)
        assert run_node("MatMul", x, np.zeros((1, 2, 3), np.float32)).shape == (2**40, 0, 3)
        refused(*node_model("GlobalMaxPool", x.reshape(2**40, 2, 0)))
        refused(*node_model("Reshape", x, np.array([0, 2**62, 5]), allowzero=1), "numpy can hold")

    capped(check)
