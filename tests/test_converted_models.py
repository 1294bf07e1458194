"""What skl2onnx and onnxruntime's tools make of small models is a `match` on onnxruntime."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from skl2onnx import to_onnx
from skl2onnx.common.data_types import StringTensorType
from sklearn.feature_extraction import FeatureHasher
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import refonnx
from tests.support import parse
from tests.test_optimised_models import extended

pytestmark = pytest.mark.filterwarnings("ignore::refonnx.ModelWarning")

TEXTS = np.array(
    ["The red fox ran.", "A red hen sat, and sat", "Owls see foxes", "hen ran"], object
)


def assert_matches(model, feeds, operators):
    model = model if isinstance(model, onnx.ModelProto) else onnx.load(model)
    assert set(operators.split()) <= {node.op_type for node in model.graph.node}
    report = refonnx.diff(model, feeds, "onnxruntime")
    assert report.verdict == "match", report


@pytest.mark.parametrize(
    "vectorizer",
    [CountVectorizer(), TfidfVectorizer(ngram_range=(1, 2)), TfidfVectorizer(analyzer="char")],
    ids=["counts", "pairs", "characters"],
)
def test_a_text_pipeline(vectorizer):
    pipeline = make_pipeline(vectorizer, LogisticRegression()).fit(TEXTS, [0, 1, 2, 1])
    options = {id(vectorizer): {"locale": "C"}, LogisticRegression: {"zipmap": False}}
    model = to_onnx(pipeline, initial_types=[("X", StringTensorType([None]))], options=options)
    assert_matches(model, {"X": TEXTS}, "Tokenizer")
    if vectorizer.analyzer == "word":
        found = refonnx.run(model, {"X": TEXTS})[1]
        np.testing.assert_allclose(found, pipeline.predict_proba(TEXTS), atol=1e-6)


def test_a_hashing_pipeline():
    hasher, x = FeatureHasher(16, input_type="string", dtype=np.float32), TEXTS.reshape(2, 2)
    model = to_onnx(hasher.fit(x), initial_types=[("X", StringTensorType([None, 2]))])
    assert_matches(model, {"X": x}, "MurmurHash3")
    np.testing.assert_array_equal(refonnx.run(model, {"X": x})[0], hasher.transform(x).toarray())


@pytest.mark.parametrize("kind", [KNeighborsRegressor, KNeighborsClassifier])
def test_a_neighbour_pipeline(kind):
    x, new = np.split(np.random.default_rng(0).normal(size=(60, 4)).astype(np.float32), [50])
    pipeline = make_pipeline(StandardScaler(), kind(3)).fit(x, np.arange(50) % 2)
    model = to_onnx(pipeline, x, options={kind: {"optim": "cdist"}})
    assert_matches(model, {"X": new}, "CDist")
    np.testing.assert_allclose(
        refonnx.run(model, {"X": new})[0].ravel(), pipeline.predict(new), 1e-6
    )


HIDDEN, INNER, WORDS, EXPERTS, LENGTH = 64, 128, 96, 4, 12
NORM = """{y}_2 = Pow({x}, two)  {y}_m = ReduceMean({y}_2, last)  {y}_e = Add({y}_m, epsilon)
    {y}_r = Sqrt({y}_e)  {y}_n = Div({x}, {y}_r)  {y} = Mul({y}_n, {y}_gain)"""
ATTENTION = """q = MatMul(a, wq)  k = MatMul(a, wk)  v = MatMul(a, wv)
    mixed, keys, values = com.microsoft.GroupQueryAttention
        <num_heads = 4, kv_num_heads = 2, do_rotary = 1>(q, k, v, "", "", lengths, total, cos, sin)
    attended = MatMul(mixed, wo)  h = Add(embedded, attended)"""
DENSE = """g = MatMul(b, gate)  s = Sigmoid(g)  silu = Mul(g, s)  u = MatMul(b, up)
    inner = Mul(silu, u)  fed = MatMul(inner, down)"""
ROUTED = """rows = Reshape(b, flat)  scores = MatMul(rows, router)
    fed = com.microsoft.MoE<k = 2, normalize_routing_weights = 1, activation_type = "swiglu",
        swiglu_fusion = 1>(b, scores, fc1, "", fc2)"""


def decoder(feed_forward):
    """One layer of a Llama, as onnxruntime's model builder writes it before the norms are fused."""
    graph = f"""g (int64[1, {LENGTH}] ids) => (float[1, {LENGTH}, {WORDS}] logits) <
        float two = {{2}}, float epsilon = {{1e-5}}, int64[1] last = {{-1}},
        int64[2] flat = {{-1, {HIDDEN}}},
        int32[1] lengths = {{{LENGTH - 1}}}, int32 total = {{{LENGTH}}}
    > {{
        embedded = Gather(table, ids)  {NORM.format(x="embedded", y="a")}  {ATTENTION}
        {NORM.format(x="h", y="b")}  {feed_forward}  out = Add(h, fed)
        {NORM.format(x="out", y="c")}  logits = MatMul(c, head)
    }}"""
    model, rng = parse(graph, imports='"com.microsoft" : 1'), np.random.default_rng(0)
    shapes = dict.fromkeys(("wq", "wo"), (HIDDEN, HIDDEN))
    shapes |= dict.fromkeys(("wk", "wv"), (HIDDEN, HIDDEN // 2))
    shapes |= dict.fromkeys(("gate", "up"), (HIDDEN, INNER))
    shapes |= {"down": (INNER, HIDDEN), "head": (HIDDEN, WORDS), "table": (WORDS, HIDDEN)}
    shapes |= {"fc1": (EXPERTS, 2 * INNER, HIDDEN), "fc2": (EXPERTS, HIDDEN, INNER)}
    weights = {name: rng.normal(0, 0.125, shape) for name, shape in shapes.items()}
    weights |= {f"{name}_gain": rng.uniform(0.5, 1.5, HIDDEN) for name in "abc"}
    angles = np.arange(LENGTH)[:, None] * 1e4 ** -(np.arange(8) / 8)
    weights |= {"cos": np.cos(angles), "sin": np.sin(angles)}
    weights["router"] = rng.normal(0, 0.25, (HIDDEN, EXPERTS))
    read = {name for node in model.graph.node for name in node.input}
    for name in sorted(read & weights.keys()):
        model.graph.initializer.append(numpy_helper.from_array(np.float32(weights[name]), name))
    return model


def n_bits(model, **options):
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    kinds = "MatMul", "Gather"
    quantizer = MatMulNBitsQuantizer(model, block_size=32, op_types_to_quantize=kinds, **options)
    quantizer.process()
    return quantizer.model.model


def bnb4(model, kind):
    from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer

    quantizer = MatMulBnb4Quantizer(model, kind, 64)
    quantizer.process()
    return quantizer.model.model


def quantized_experts(model):
    """Each expert through the routine that MatMulNBitsQuantizer calls."""
    from onnxruntime.capi._pybind_state import quantize_matmul_4bits

    (node,) = [node for node in model.graph.node if node.op_type == "MoE"]
    for tensor in [t for t in model.graph.initializer if t.name in ("fc1", "fc2")]:
        experts, outputs, inputs = tensor.dims
        packed = np.zeros((experts, outputs, inputs // 32, 16), np.uint8)
        scales = np.zeros(packed.shape[:3], np.float32)
        unused = np.zeros(scales.size, np.uint8)
        for w, codes, own in zip(numpy_helper.to_array(tensor), packed, scales, strict=True):
            quantize_matmul_4bits(codes, w.T.copy(), own, unused, 32, outputs, inputs, True)
        tensor.CopyFrom(numpy_helper.from_array(packed.reshape(experts, outputs, -1), tensor.name))
        model.graph.initializer.append(numpy_helper.from_array(scales, f"{tensor.name}_scales"))
    node.op_type = "QMoE"
    node.input[2:] = "fc1", "fc1_scales", "", "fc2", "fc2_scales"
    node.attribute.append(onnx.helper.make_attribute("block_size", 32))
    return n_bits(model)


@pytest.mark.parametrize(
    ("feed_forward", "quantize", "operators"),
    [
        (DENSE, lambda model: model, "SimplifiedLayerNormalization QuickGelu"),
        (DENSE, n_bits, "MatMulNBits GatherBlockQuantized"),
        (DENSE, lambda model: n_bits(model, is_symmetric=True, accuracy_level=4), "MatMulNBits"),
        (DENSE, lambda model: bnb4(model, 0), "MatMulBnb4"),
        (DENSE, lambda model: bnb4(model, 1), "MatMulBnb4"),
        (ROUTED, lambda model: model, "MoE SimplifiedLayerNormalization"),
        (ROUTED, lambda model: bnb4(model, 1), "MoE MatMulBnb4"),
        (ROUTED, quantized_experts, "QMoE MatMulNBits"),
    ],
    ids=["llama", "int4", "int4-int8", "fp4", "nf4", "experts", "experts-nf4", "experts-int4"],
)
def test_a_language_model_after_the_optimiser(feed_forward, quantize, operators, tmp_path):
    target = str(tmp_path / "optimised.onnx")
    extended(quantize(decoder(feed_forward)).SerializeToString(), target)
    assert_matches(target, {"ids": np.arange(LENGTH)[None] * 7}, operators)
