"""The stand-ins, beside the real classes on the same calls."""

import copy

import numpy as np
import onnx
import onnx.reference
import onnxruntime
import onnxruntime.backend
import pytest
from onnx import helper, parser
from onnx.model_container import make_large_model, make_large_tensor_proto
from onnx.reference.op_run import OpRun, OpRunExpand
from onnx.reference.shape_annotation_checker import ShapeAnnotationError

import refonnx
from refonnx.compat import Backend, InferenceSession, ReferenceEvaluator
from tests.support import assert_same, parse

MODEL = parse(
    """g (float[N, 2] x, float[2] w, optional(float[1]) o, string[1] s)
        => (float[N, ?] y, seq(float[N, 2]) q, bool has, string[1] t, float total,
            seq(map(int64, float)) m) <float[2] w = {1, 2}> {
        y = Add(x, w)
        q = SequenceConstruct(x, y)
        has = OptionalHasElement(o)
        t = StringConcat(s, s)
        total = ReduceSum<keepdims = 0>(y)
        m = ai.onnx.ml.ZipMap<classlabels_int64s = [3, 4]>(y)
    }""",
    imports='"ai.onnx.ml" : 1',
)
MODEL.doc_string, MODEL.producer_name = "about", "us"
helper.set_model_props(MODEL, {"key": "value"})
X = np.float32([[1, 2], [3, 4]])
FEEDS = {"x": X, "s": np.array(["a"], object)}


def assert_identical(ours, theirs):
    """The same Python types, all the way down."""
    assert type(ours) is type(theirs)
    if isinstance(theirs, dict):
        assert_identical(list(ours.items()), list(theirs.items()))
    elif isinstance(theirs, list | tuple):
        for our_item, their_item in zip(ours, theirs, strict=True):
            assert_identical(our_item, their_item)
    elif isinstance(theirs, np.ndarray):
        assert_same(ours, theirs)
    else:
        assert ours == theirs


@pytest.fixture(params=["bytes", "str", "path"])
def sessions(request, tmp_path):
    onnx.save(MODEL, tmp_path / "m.onnx")
    sources = {"bytes": MODEL.SerializeToString(), "path": tmp_path / "m.onnx"}
    source = sources.get(request.param, str(tmp_path / "m.onnx"))
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    classes = InferenceSession, onnxruntime.InferenceSession
    return [kind(source, options, providers=["CPUExecutionProvider"]) for kind in classes]


@pytest.mark.parametrize("names", [None, [], ["total", "y"]])
@pytest.mark.parametrize("more", [{}, {"w": np.float32([5, 6]), "o": np.float32([1])}])
def test_inference_session_runs(sessions, names, more):
    assert_identical(*(session.run(names, FEEDS | more) for session in sessions))


def test_inference_session_describes_the_model(sessions):
    def described(session):
        groups = session.get_inputs(), session.get_outputs(), session.get_overridable_initializers()
        meta = session.get_modelmeta()
        fields = [name for name in dir(onnxruntime.ModelMetadata) if not name.startswith("_")]
        arguments = [[(arg.name, arg.type, arg.shape) for arg in group] for group in groups]
        providers = session.get_providers(), session.get_provider_options()
        return arguments, [getattr(meta, name) for name in fields], providers

    assert_identical(*map(described, sessions))


@pytest.mark.parametrize(
    ("names", "feeds"), [(["x2"], FEEDS), (None, {"x": X}), (None, FEEDS | {"x": X.astype(float)})]
)
def test_inference_session_refuses_what_the_real_one_does(sessions, names, feeds):
    ours, theirs = sessions
    with pytest.raises(Exception, match=r"INVALID_ARGUMENT|missing"):
        theirs.run(names, feeds)
    with pytest.raises(refonnx.FeedError):
        ours.run(names, feeds)


SMALL = parse("g (float[2,2] x) => (float[2,2] y) <float k = {3}> { t = Neg(x)  y = Mul(t, k) }")
SCALE = parser.parse_function("""<domain: "local", opset_import: ["" : 18]>
    Scale<by>(x) => (y) { k = Constant<value_float: float = @by>()  y = Mul(x, k) }""")
CALLER = parser.parse_graph("g (float[2,2] x) => (float[2,2] y) { y = local.Scale<by = 0.5>(x) }")
LOCAL = {"opsets": {"": 18, "local": 1}}
EVALUATORS = {
    "model": lambda kind: kind(SMALL),
    "bytes": lambda kind: kind(SMALL.SerializeToString()),
    "graph": lambda kind: kind(SMALL.graph, opsets={"": 18}),
    "node": lambda kind: kind(helper.make_node("Abs", ["x"], ["y"])),
    "old node": lambda kind: kind(helper.make_node("Clip", ["x"], ["y"], max=2.0), {"": 6}),
    "function": lambda kind: kind(SCALE),
    "caller": lambda kind: kind(CALLER, functions=[SCALE], **LOCAL),
    "caller of an evaluator": lambda kind: kind(CALLER, functions=[kind(SCALE)], **LOCAL),
}


@pytest.mark.parametrize("form", EVALUATORS)
def test_reference_evaluator(form):
    ours, theirs = map(EVALUATORS[form], (ReferenceEvaluator, onnx.reference.ReferenceEvaluator))
    assert (ours.input_names, ours.output_names) == (theirs.input_names, theirs.output_names)
    keywords = {"attributes": {"by": np.float32(0.5)}} if form == "function" else {}
    feeds = {"x": X, "spare": X}
    if form == "old node":  # The real class runs every node at the newest opset.
        assert_identical(ours.run(None, feeds), [np.minimum(X, 2)])
        return
    for names in (None, ["y"]):
        assert_identical(*(each.run(names, feeds, **keywords) for each in (ours, theirs)))


def test_reference_evaluator_gives_intermediate_results():
    both = ReferenceEvaluator(SMALL), onnx.reference.ReferenceEvaluator(SMALL)
    assert_identical(*(each.run(["t", "y"], {"x": X}) for each in both))
    assert_identical(
        *(sorted(each.run(None, {"x": X}, intermediate=True).items()) for each in both)
    )


BOTH = ReferenceEvaluator, onnx.reference.ReferenceEvaluator


@pytest.mark.parametrize(
    ("graph", "feeds"),
    [
        ("g (float[7] x) => (int64[1] y) <bool t> { t = Neg(x)  y = Abs(t) }", {"x": X}),
        ("g (float x) => (float y) { y = Neg(x) }", {"x": X.astype(np.int32)}),
        ("g (float[2,2] x) => (float y) { y = SequenceConstruct(x, x) }", {"x": X}),
        ("g (float[2,2] x) => (y) <float k = {3}> { y = Mul(x, k) }", {"x": X, "k": -X}),
        (
            "g (float[2,2] x) => (y) <float s = {2}> { y = QuantizeLinear(x, s) }",
            {"x": X + np.zeros(1)},
        ),
    ],
)
def test_reference_evaluator_ignores_declarations(graph, feeds):
    assert_identical(*(kind(parse(graph)).run(None, feeds) for kind in BOTH))


def test_reference_evaluator_takes_the_types_of_later_opsets():
    model, x = parse("g (int8[1] x) => (int8[1] y) { y = Add(x, x) }", 7), {"x": np.int8([3])}
    assert_identical(*(kind(model).run(None, x) for kind in BOTH))
    with pytest.raises(refonnx.ModelError, match="int8"):
        refonnx.run(model, x)


@pytest.mark.parametrize("kind", BOTH)
def test_reference_evaluator_checks_declarations_on_request(kind):
    evaluator = kind(parse("g (float[N,2] x) => (float[N,N] y) { y = Neg(x) }"))
    assert_same(evaluator.run(None, {"x": X}, check_shape_annotations=True)[0], -X)
    for wrong in (X[:1], X.astype(np.float64)):
        with pytest.raises(ShapeAnnotationError):
            evaluator.run(None, {"x": wrong}, check_shape_annotations=True)


def test_reference_evaluator_raises_both_our_class_and_the_originals():
    with pytest.raises(ValueError, match="broadcast") as caught:
        ReferenceEvaluator(SMALL).run(None, {"x": X, "k": np.ones(3, np.float32)})
    assert isinstance(caught.value, refonnx.ExecutionError)
    with pytest.raises(NotImplementedError) as caught:
        ReferenceEvaluator(parse("g (float x) => (float y) { y = Unheard(x) }"))
    assert isinstance(caught.value, refonnx.UnsupportedError)


@pytest.mark.parametrize("verbose", [0, 2, 3, 4])
def test_reference_evaluator_prints_as_the_original_does(verbose, capsys):
    printed = []
    for kind in BOTH:
        kind(SMALL, verbose=verbose).run(None, {"x": X})
        printed.append(capsys.readouterr().out)
    assert printed[0] == printed[1]


class Neg(OpRun):
    def _run(self, x):
        if not x.size:
            raise KeyError("the caller's own")
        return (x + 100,)


class Times(OpRun):
    op_domain = "local"

    def _run(self, x, omitted, by=None):
        return x * by, np.array(omitted is None)


class Softsign(OpRunExpand):
    pass


class Abs(OpRun):
    def _run(self, x):
        return (2 * x,)


def test_new_ops_replace_and_add_operators():
    graph = """g (float[2,2] x) => (y, omitted) <bool c = {1}> {
        t = If(c) <then_branch = a () => (r) { r = Neg(x) },
                   else_branch = b () => (s) { s = Abs(x) }>
        y, omitted = local.Times<by = 0.5>(t, "") }"""
    model = parse(graph, imports='"local" : 1')
    ours, theirs = (kind(model, new_ops=[Neg, Times]) for kind in BOTH)
    assert_identical(ours.run(None, {"x": X}), theirs.run(None, {"x": X}))
    with pytest.raises(KeyError, match="own"):
        ours.run(None, {"x": X[:0]})
    assert_same(ReferenceEvaluator(SMALL).run(None, {"x": X})[0], -3 * X)
    with pytest.raises(AttributeError, match="op_domain"):
        ReferenceEvaluator(SMALL, new_ops=[object])


def test_new_ops_expand_an_operator_to_its_function():
    model = parse("g (float[2,2] x) => (float[2,2] y) { y = Softsign(x) }")
    (y,) = ReferenceEvaluator(model, new_ops=[Softsign, Abs]).run(None, {"x": X})
    assert_same(y, X / (1 + 2 * X))


def test_reference_evaluator_reads_a_container():
    graph = parse("g (float[2,2] x) => (float[2,2] y) { y = Mul(x, k) }").graph
    graph.initializer.append(make_large_tensor_proto("#k", "k", onnx.TensorProto.FLOAT, X.shape))
    container = make_large_model(
        graph, large_initializers={"#k": X}, opset_imports=SMALL.opset_import
    )
    assert_same(ReferenceEvaluator(container).run(None, {"x": X})[0], X * X)


SESSIONS = InferenceSession, onnxruntime.InferenceSession
K = onnxruntime.OrtValue.ortvalue_from_numpy(-X)
WEIGHTED = parse("g (float[2,2] x) => (float[2,2] y) { y = Mul(x, k) }")
WEIGHTED.graph.initializer.append(onnx.numpy_helper.from_array(X, "k"))


def test_an_added_initializer_replaces_the_models(tmp_path):
    options = onnxruntime.SessionOptions()
    options.add_initializer("k", K)
    options.optimized_model_filepath = target = str(tmp_path / "optimised.onnx")
    ours = InferenceSession(WEIGHTED.SerializeToString(), options)
    assert (options.optimized_model_filepath, list(tmp_path.iterdir())) == (target, [])
    for session in (ours, onnxruntime.InferenceSession(WEIGHTED.SerializeToString(), options)):
        assert_same(session.run(None, {"x": K})[0], X * X)


@pytest.mark.parametrize("way", ["tensor", "file", "folder", "beside"])
def test_external_data_may_come_from_the_options(way, tmp_path):
    path, model = tmp_path / "m.onnx", copy.deepcopy(WEIGHTED)
    onnx.save(model, path, save_as_external_data=True, location="k.bin", size_threshold=0)
    options, source, data = onnxruntime.SessionOptions(), path.read_bytes(), (-X).tobytes()
    if way == "tensor":
        options.add_external_initializers(["k"], [K])
    elif way == "file":
        options.add_external_initializers_from_files_in_memory(["k.bin"], [data], [len(data)])
    else:
        (tmp_path / "k.bin").write_bytes(data)
    if way == "folder":
        key = "session.model_external_initializers_file_folder_path"
        options.add_session_config_entry(key, str(tmp_path))
    for kind in SESSIONS:
        session = kind(path if way == "beside" else source, options)
        assert_same(session.run(None, {"x": X})[0], -X * X)


def test_run_options_that_change_the_answer_are_honoured(tmp_path):
    stored, adapter = onnxruntime.AdapterFormat(), onnxruntime.LoraAdapter()
    stored.set_parameters({"k": K})
    stored.export_adapter(str(tmp_path / "a.onnx_adapter"))
    adapter.Load(str(tmp_path / "a.onnx_adapter"))
    options, model = onnxruntime.RunOptions(), copy.deepcopy(WEIGHTED)
    model.graph.input.append(helper.make_tensor_value_info("k", onnx.TensorProto.FLOAT, [2, 2]))
    ours, theirs = (kind(model.SerializeToString()) for kind in SESSIONS)
    assert_same(ours.run(None, {"x": X}, options)[0], X * X)
    options.add_active_adapter(adapter)
    for session in (ours, theirs):
        assert_same(session.run(None, {"x": X}, options)[0], -X * X)
    options.terminate = True
    with pytest.raises(refonnx.ExecutionError, match="terminated"):
        ours.run(None, {"x": X}, options)


def test_backend_outputs_are_attributes_too():
    outputs = Backend.run_model(SMALL, [X])
    assert outputs.y is outputs[0] is outputs["y"] is outputs._asdict()["y"]
    assert not hasattr(outputs, "x")


@pytest.mark.parametrize("inputs", [X, [X], (X,), {"x": X}])
def test_backend_takes_inputs_in_every_form(inputs):
    (expected,) = onnxruntime.backend.run(SMALL, [X])
    assert_same(Backend.prepare(SMALL).run(inputs)["y"], expected)
    assert_same(Backend.run_model(SMALL, inputs, rtol=1e-3)[0], expected)


def test_backend_runs_a_node():
    clip, two = helper.make_node("Clip", ["x", "", "hi"], ["y"]), np.float32(2)
    for inputs in ([X, two], [X, None, two], {"x": X, "hi": two}):
        assert_same(Backend.run_node(clip, inputs)["y"], np.minimum(X, 2))
    assert_same(Backend.run_node(helper.make_node("Mul", ["x", "x"], ["y"]), [X, X])[0], X * X)
    old = helper.make_node("Unsqueeze", ["x"], ["y"], axes=[0])
    assert_same(Backend.run_node(old, [X], opset_version=11)[0], X[None])
    with pytest.raises(refonnx.FeedError, match="1 feeds"):
        Backend.run_node(clip, [X])


def test_backend_says_what_it_supports():
    assert Backend.supports_device("CPU")
    assert not Backend.supports_device("CUDA:0")
    assert Backend.is_compatible(SMALL)
    assert not Backend.is_compatible(parse("g (float x) => (float y) { y = Unheard(x) }"))


@pytest.mark.filterwarnings("error::refonnx.ModelWarning")
def test_a_node_or_a_function_is_not_blamed_for_declaring_no_shape():
    node = helper.make_node("Neg", ["x"], ["y"])
    assert_same(ReferenceEvaluator(node).run(None, {"x": X})[0], -X)
    assert_same(ReferenceEvaluator(SCALE).run(None, {"x": X}, {"by": -1.0})[0], -X)
    assert_same(Backend.run_node(node, [X], strict=True)[0], -X)
    with pytest.warns(refonnx.ModelWarning, match="declares no shape"):
        InferenceSession(parse("g (float[2] x) => (y) { y = Neg(x) }"))


@pytest.mark.parametrize(
    "body",
    [
        "k = Constant<value = int64[1] {2}>() f = Cast<to = 1>(k) y = Mul(x, f)",
        """y = If(c) <then_branch = a () => (float[2,2] p) <int64[1] k = {2}> {
                f = Cast<to = 1>(k) p = Mul(x, f)
            }, else_branch = b () => (float[2,2] q) { q = Neg(x) }>""",
    ],
)
def test_an_added_initializer_is_refused_where_it_would_be_ignored(body):
    model = parse(f"g (float[2,2] x, bool c) => (float[2,2] y) {{ {body} }}").SerializeToString()
    three = onnxruntime.OrtValue.ortvalue_from_numpy(np.int64([3]))
    options = onnxruntime.SessionOptions()
    assert_same(InferenceSession(model, options).run(None, {"x": X, "c": np.array(True)})[0], 2 * X)
    options.add_initializer("k", three)
    with pytest.raises(refonnx.UnsupportedError, match="replace 'k'"):
        InferenceSession(model, options)


def test_a_backends_output_may_have_the_name_of_a_tuples_method():
    model = parse("g (float[2,2] x) => (float[2,2] index) { index = Neg(x) }")
    assert_same(Backend.run_model(model, [X]).index, -X)
