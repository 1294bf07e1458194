"""The stand-ins, beside the real classes on the same calls."""

import numpy as np
import onnx
import onnx.reference
import onnxruntime
import onnxruntime.backend
import pytest
from onnx import helper, parser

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


def test_reference_evaluator_refuses_what_it_does_not_offer():
    with pytest.raises(refonnx.UnsupportedError, match=r"refonnx\.op"):
        ReferenceEvaluator(SMALL, new_ops=[object])
    with pytest.raises(refonnx.FeedError, match="initializer"):
        ReferenceEvaluator(SMALL).run(None, {"x": X, "k": np.float32(1)})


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
        ReferenceEvaluator(parse("g (float[2] x) => (y) { y = Neg(x) }"))
