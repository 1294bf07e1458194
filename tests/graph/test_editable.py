import numpy as np
import onnx

from refonnx.campaigns.fuzz.traits import traits_of, without
from refonnx.graph.editable import EditableModel


def test_the_fuzzer_sees_traits_in_an_operator_of_another_domain():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
    g (float16[2, 2] a, float16[2, 2] b) => (float16[2, 2] y) {
        y = com.microsoft.FusedGemm<transA = 1, alpha = 1.0, activation = "Relu">(a, b)
    }""")
    editable = EditableModel.of(model, dict.fromkeys("ab", np.ones((2, 2), np.float16)))
    traits = traits_of(editable)
    assert "transA" in traits and "alpha" not in traits
    assert "transA" not in traits_of(next(without(editable, "transA")))


def test_a_model_is_rebuilt_with_the_highest_of_two_imports_and_no_unused_one():
    model = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["": 13, "": 21, "ai.onnx.ml": 3]>
    g (float[2] x) => (float[2] y) { y = Gelu(x) }""")
    rebuilt = EditableModel.of(model, {"x": np.ones(2, np.float32)}).as_model()
    assert [(entry.domain, entry.version) for entry in rebuilt.opset_import] == [("", 21)]
