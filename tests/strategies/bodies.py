"""An operator agrees with the function body in its schema."""

import numpy as np
from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, TypeProto, ValueInfoProto

import refonnx
from refonnx.ops.core.schemas import signature_of
from refonnx.runtime.functions import has_function_body
from refonnx.values.dtypes import dtype_of, is_integer
from tests.strategies.comparing import differs, largest, lenient
from tests.support import type_of


def body_is_unfit(node, attributes, inputs, opset):
    """Why the body cannot judge this node, if it cannot."""
    name, first = node.op_type, inputs[0] if inputs else None
    integers = isinstance(first, np.ndarray) and is_integer(first.dtype)
    if name == "Bernoulli":
        return "its draws are the body's own"
    if name == "Celu" and attributes["alpha"] < 0:
        return "alpha * Elu(x / alpha) is the text's formula only for a positive alpha"
    if name == "Celu" and not first.ndim:
        return "its alpha has shape [1], which a scalar then takes on"
    if name == "GroupNormalization" and not first.size:
        return "it reshapes an empty tensor with -1"
    if name == "FlexAttention" and opset < 18:
        return "it imports no opset, but uses recent operators"
    if name == "CastLike" and "e8m0" in inputs[1].dtype.name and attributes["round_mode"] != "up":
        return "it does not pass round_mode on to Cast"
    if name == "CenterCropPad" and inputs[1].dtype == np.int32:
        return "it mixes the int32 shape with int64"
    if name.endswith("Window") and is_integer(dtype_of(attributes["output_datatype"])):
        return "its float32 constants put the peak just below 1, which truncates to 0"
    if name in ("ReduceLogSum", "ReduceL2") and integers:
        return "it takes Log of integers, or lets their squares overflow"
    if name == "SequenceMap" and not first:
        return "an empty sequence does not show the type that the body needs"
    if name == "ReduceLogSumExp" and integers and not first.size:
        return "it casts the -inf of an empty sum to an integer, which is undefined"
    if name == "Shrink" and integers and first.dtype.kind == "u":
        return "it takes Neg of an unsigned integer"
    if name == "Shrink" and integers and attributes["bias"] % 1:
        return "it truncates the bias, not the result"
    if name == "Range" and first.dtype == np.int16:
        return "its Sub does not take int16"
    if name == "AffineGrid" and len(first) == 1:
        return "it squeezes a batch of 1 away"
    if name.endswith("Normalization") and largest([first]) > 1e150:
        return "its squares overflow, and it then divides by infinity"
    if name == "LayerNormalization" and largest(inputs[1:2]) > 1e6:
        return "its variance is a difference of means, whose error a huge scale magnifies"
    if name == "LayerNormalization":
        sizes = {x.size for x in inputs[1:]} - {1, np.prod(first.shape[attributes["axis"] :])}
        return "it flattens Scale and B, which then do not broadcast" if sizes else None
    return None


def function_for(schema, node, opset, inputs):
    """The body as a model's own function, which gives only the outputs that the node lists."""
    version = max(
        (v for v in schema.all_function_opset_versions if v <= opset),
        default=min(schema.all_function_opset_versions),
    )
    if version in schema.function_opset_versions:
        body = schema.get_function_with_opset_version(version)
    else:
        types = [TypeProto() if x is None else type_of(x) for x in inputs]
        body = schema.get_context_dependent_function_with_opset_version(
            version, node.SerializeToString(), [kind.SerializeToString() for kind in types]
        )
    function = FunctionProto.FromString(body)
    function.domain, function.name = "body", node.op_type
    function.output[:] = [a for a, b in zip(function.output, node.output, strict=False) if b]
    for name, attribute in schema.attributes.items():
        if attribute.default_value.type:
            function.attribute_proto.append(attribute.default_value)
            function.attribute_proto[-1].name = name
    return function


def check_function_body(model, event):
    """Both run unrounded. Return whether there was a body to compare with."""
    node, opsets = event.step.node, {x.domain: x.version for x in model.opset_import}
    schema = signature_of(node.domain, node.op_type, opsets[node.domain]).schema
    inputs = event.inputs[: len(node.input)]
    if not has_function_body(schema) or body_is_unfit(
        node, event.step.attributes, inputs, opsets[""]
    ):
        return False
    function = function_for(schema, node, opsets[node.domain], inputs)
    if not function.node:  # as for Gemm of integers
        return False
    call = NodeProto()
    call.CopyFrom(node)
    call.domain = "body"
    call.output[:] = [f"{name}_body" for name in node.output if name]
    feeds = {name: x for name, x in zip(node.input, inputs, strict=False) if name}
    names = [name for name in (*node.output, *call.output) if name]
    graph = GraphProto(
        node=[node, call],
        input=[ValueInfoProto(name=name) for name in feeds],
        output=[ValueInfoProto(name=name) for name in names],
    )
    both = ModelProto(graph=graph, functions=[function], opset_import=model.opset_import)
    both.ir_version = model.ir_version
    both.opset_import.add(domain="body", version=1)
    with lenient():
        results = list(refonnx.run(both, feeds, precision="float64", kernels=False))
    ours, theirs = results[: len(names) // 2], results[len(names) // 2 :]
    # Bodies hold float32 constants, and overflow or give NaN where a stable formula does not.
    reason = differs(ours, theirs, rtol=1e-6, atol=1e-7, where=np.isfinite)
    assert not reason, f"{node.name}-{schema.since_version} against its body: {reason}"
    return True
