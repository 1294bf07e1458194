"""How each runtime says "I do not implement this", as patterns searched for in its message.

A refusal states a limit: an operator, type, mode or version that is missing, or an operand that
must be constant. A failed internal check states none, so it stays an error. Case is ignored.
"""

import re

from onnx import ModelProto

from refonnx.graph.walk import stored_nodes

# Python and numpy say these of a bug in the runtime's own code.
_SLIPS = re.compile(
    r"unsupported (operand type|format (string|character)|pickle protocol)"
    r"|not supported between instances"
    r"|object (does not|doesn't) support"
    r"|ufunc '\w+' not supported for the input types"
    r"|loop of ufunc does not support"
    r"|numpy boolean \w+, the `.` operator, is not supported"
    r"|\[Errno \d+\] [^:\n]*"  # the system's words, such as "Operation not supported"
    r"|(unexpected keyword argument|cannot import name) '\w+'"
    r"|has no attribute '\w+'|name '\w+' is not defined"
)
_PLAIN_WORDS = (
    r"\b(unsupported|unimplemented)\b",
    r"\bnot (yet |currently |been )?(supported|implemented)\b",
    r"(\bnot|n't) (yet |currently )?support\b",
    r"\bonly\b((?!\. )[^\n]){0,120}\bsupport(s|ed)?\b",  # within one sentence
    r"\bsupport(s|ed)? only\b",
)
_NO_EMPTY_TENSORS = (
    r"Size of X\.shape\[axis:\] must be at least 1|hidden_size must be positive"
    r"|Only N can be zero|mode to pad dimension with a value of 0"
)


def refuses_empty_tensors(message: str) -> bool:
    """That is no excuse in a model that has none: the runtime has then got a shape wrong."""
    return bool(re.search(_NO_EMPTY_TENSORS, message))


def states_a_limit(pattern: str, message: str, model: ModelProto) -> bool:
    """In the runtime's own words, and not in Python's or in a name that it quotes."""
    message = _SLIPS.sub("", message)
    if not re.search(pattern, message, re.IGNORECASE):
        return False
    names = {x for node in stored_nodes(model) for x in (node.name, *node.input, *node.output)}
    for name in names | {model.graph.name}:
        if isinstance(name, str) and name in message and re.search(pattern, name, re.IGNORECASE):
            message = message.replace(name, "")
    return bool(re.search(pattern, message, re.IGNORECASE))


def _any_of(*patterns: str) -> str:
    return "|".join([*_PLAIN_WORDS, *patterns])


ONNXRUNTIME = _any_of(
    r": NOT_IMPLEMENTED :",
    r"Current official support for domain",
    r"is not a registered function/op",
    r"No Op registered for",
    r"fallback to CPU EP has been explicitly disabled",
    r"cannot be linked to C type",  # a map that the binding cannot carry
    r"Actual: \(+map\(.*expected: \(+map\(",  # The binding makes every map's values float.
    r"is not defined for empty set with bool type",
    r"is not currently registered or supported",
    r"Failed to construct locale",  # The machine lacks it.
    r"Attention cannot have both past and attention_bias",
    r"parameter out of computation range",  # a ratio of scales that it cannot hold
    r"should have no zero point or all zero points should be 0",
    r"zero point must be a scalar or 1D tensor of size 1",  # It has none for each row.
    _NO_EMPTY_TENSORS,
    r"Pad should be smaller than kernel",
    r"with zero effective input extent",  # It cannot repeat what it has cropped to nothing.
    r"exclude_outside can be set to 1 when",
    r"Pad reflect(: \w+-pad \(\d+\) exceeds maximum allowed| requires axis length)",
)
TVM = _any_of(
    r"must be (a )?(compile-time )?constant",
    r"cannot handle ShapeExpr inputs",
    r"no value in Constant",  # It reads `value` alone, not `value_int` and the like.
    r"Cannot parse attribute:\s+name: .sparse_value",
    r"datatype should be one of",
    r"requires the input \w+ to have \w+ dtype",
    r"same datatype for both operands\.\s+However, R\.power",  # Only Pow may mix types.
    r"requires (a statically )?known (input|axes|axis|starts|ends|steps|channel)",
    r"must be \w+ for Relax frontend",
    r"only statically known|expects the input tensor to have known shape",
    r"spatial dims should be greater than 1 when align_corners",
    r"Scatter is deprecated",
    r"the input axes is required to be non-repetitive",
    r"requires the input (gamma|beta|weight) to have as many dimensions",  # They are not broadcast.
    r"power only applies to float",
    r"CodeGenVM cannot emit this Relax operator",
    r"Missing outputs during conversion",
    r"unknown dtype",
    r"Reshape requires the input new shape to be Shape",  # It is not constant.
)
TRACT = _any_of(
    r"\b(must|to) be (an? )?(const|constant|known|determined)s?\b",
    r"\bexpect(s|ed)? (\w+ as )?(an? )?const(ant)?s?\b",
    r"(are not|only if \w+ is a) const(ant)?s?\b",
    r"Mask must be floating point",
    r"shape input is variable",
    r"scale: (None|Some\(0,F32 \)), sizes: None",  # Resize by an operand that is not constant.
    r"can not be typed",
    r"Unknown scatter reduction",
    r"Could not extract value out of Constant node",  # It is sparse.
    r"Invalid axis geometry for SAME padding",
    r"class labels length must match number of models",
    r"Wrong number of outputs\. Op says",
    r"attribute 'pads': expected list of non-negative ints",
    # An element type that the operator lacks. TDim is its own type for sizes, and no such limit.
    r"\b([FIU]\d+|Bool|String) is not a number",
    r"Unknown DatumType",
    r"unknown ONNX TensorProto\.DataType",
    r"Element wise eval in-place not defined",
    r"rule inputs\[\d+\]\.datum_type == [FIU]\d+\s+\d+: Impossible to unify (?!TDim)",
    # Another version of the operator, with other operands, ranks or attributes.
    r"Gemm\s+Caused by:\s+0: Infering facts\s+1: Applying rule inputs\[0\]\.rank == 2",
    r"Wrong input number\. Rules expect",
    r"Scan receives \d+ inputs, mappings expects",
    r"\(Cast\), attribute 'to': expected int",
)
OPENVINO = _any_of(
    r"No conversion rule found",
    r"Unknown activation function",
    r"Check 'is_supported_type' failed",
    r"element type must be (\w+, )+\w+",  # a list of the types that it takes
    r"Col2Im '\w+' attribute must have size",  # It has only two spatial axes.
    r"must be divisible by the block size",  # It has no shorter last block.
    r"'min' must be less or equal than 'max'",
    r"of input data must be static|has to be known \(static\)",
    r"equal zero for low precision floating point types",  # of a zero point
    r"`fmod` attribute must be set to 1",
    r"REFLECT padding mode requires",  # The pads must be shorter than the axis.
    r"`data` and `indices` must have equal or intersecting dimensions",
)
REFERENCE = _any_of(
    r"No (registered )?implementation for",
    r"^(ModuleNotFound|Import)Error: .*\b(pillow|PIL|re2|scipy)\b",  # for a few operators
    r"Unknown activation function",
    r"activation_\w+ must have the same size as num_directions",
    r"Integers to negative integer powers are not allowed",
)
OPTIMISER = _any_of(
    r"\bno support(ed)? (data|hash) type",
    # onnx's version converter, where the target opset has no such node.
    r"No Previous Version of \w+ exists",
    r"No Adapter (For|From Version|To Version)",
    r"is unallowed for Opset Version",
)
