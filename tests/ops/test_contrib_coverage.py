"""What onnxruntime runs on the CPU, refonnx runs too, with the same results."""

import pytest
from onnxruntime.capi import onnxruntime_pybind11_state as peer

from benchmarks.contrib import EVERY, OLD, measure
from refonnx.ops.core.registry import qualified_name
from refonnx.ops.core.schemas import signature_of
from refonnx.runtime.violations import EARLY_OPERATORS
from refonnx.strategies.options import Options

_REASONS = {
    "BeamSearch GreedySearch Sampling WhisperBeamSearch": "a whole search, with a model inside",
    "BifurcationDetector DecoderMaskedMultiHeadAttention": "a step of such a search",
    "SparseAttention": "its kernel runs only with past and present bound to one buffer",
    "SparseToDenseMatMul": "it takes a sparse tensor, which refonnx has no value for",
    "MatMulFpQ4": "its weights are packed by a kernel of one processor, in no documented layout",
    "MaxpoolWithMask": "its schema says only that it is for internal use",
    "AttnLSTM WordConvEmbedding": "no current converter or optimiser emits it",
}
LEFT_OUT = {f"com.microsoft.{name}" for names in _REASONS for name in names.split()}
ONE_MACHINES_LAYOUT = "com.microsoft.nchwc"
# Attributes that its schemas have and that its CPU kernels refuse or never read.
FOR_OTHER_PROVIDERS = {"GroupQueryAttention": {"k_norm_epsilon", "q_norm_epsilon"}}

KERNELS = {
    (kernel.domain, kernel.op_name, kernel.version_range[0])
    for kernel in peer.get_all_opkernel_def()
    if kernel.provider == "CPUExecutionProvider" and kernel.domain != ONE_MACHINES_LAYOUT
}


def test_every_cpu_kernel_is_implemented_or_has_a_reason():
    missing = {
        qualified_name(domain, name)
        for domain, name, opset in KERNELS
        if not signature_of(domain, name, max(opset, EARLY_OPERATORS.get((domain, name), 0)))
    }
    assert len(KERNELS) > 500
    assert missing == LEFT_OUT


def test_our_schemas_have_the_attributes_of_onnxruntimes():
    for schema in peer.get_all_operator_schema():
        ours = signature_of(schema.domain, schema.name, schema.since_version)
        if ours is None or ours.standard:
            continue
        theirs = schema.attributes.keys() - FOR_OTHER_PROVIDERS.get(schema.name, set())
        assert theirs <= ours.attribute_types.keys(), schema.name


@pytest.mark.parametrize("count", [6, pytest.param(200, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", [*Options(EVERY).ops, *OLD])
def test_generated_cases_agree_or_meet_a_listed_defect(name, count):
    if name == "com.microsoft.SimplifiedLayerNormalization":
        pytest.skip("onnxruntime has it in the default domain alone")
    verdicts, _, unexplained = measure(range(count), 1, [name])
    assert not unexplained
    assert verdicts["match"]
