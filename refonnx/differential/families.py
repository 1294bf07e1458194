"""Which operators only move data, and which work element by element."""

from refonnx.differential.executed import ExecutedNode


def names(text: str) -> tuple[str, ...]:
    return tuple(text.split())


_ALL = range(1 << 30)

# For each operator that only moves data, the operands that are data. The others say where it goes.
_DATA_OPERANDS: dict[str, tuple[int, ...] | range] = {
    **dict.fromkeys(
        names("""CenterCropPad Compress DepthToSpace Expand Flatten Gather GatherElements GatherND
        Identity MaxUnpool Reshape ReverseSequence Slice SpaceToDepth Split Squeeze Tile Transpose
        Trilu Unsqueeze Resize Upsample Dropout ai.onnx.ml.ArrayFeatureExtractor"""),
        (0,),
    ),
    **dict.fromkeys(names("Pad Scatter ScatterElements ScatterND"), (0, 2)),
    "Concat": _ALL,
    "OneHot": (2,),
    "TensorScatter": (0, 1),
    "Where": (1, 2),
}

# These move whole values, or make them from attributes.
_CONTAINERS = frozenset(
    names("""ConcatFromSequence Constant ConstantOfShape If Loop Optional OptionalGetElement Scan
    SequenceAt SequenceConstruct SequenceEmpty SequenceErase SequenceInsert SequenceMap
    SplitToSequence ai.onnx.ml.ZipMap""")
)

# The operands of which only the shape or the type is read.
UNREAD_OPERANDS = {
    **dict.fromkeys(
        names("EyeLike OptionalHasElement RandomNormalLike RandomUniformLike Shape Size"), (0,)
    ),
    "CastLike": (1,),
}

# The values of these operators' data decide the shape of their results.
DATA_DEPENDENT_SHAPES = frozenset(
    names("""AffineGrid BlackmanWindow ConstantOfShape HammingWindow HannWindow If ImageDecoder Loop
    MelWeightMatrix NonMaxSuppression NonZero Range SequenceAt SequenceErase SequenceInsert
    SplitToSequence StringNormalizer StringSplit Unique""")
)

ELEMENTWISE = frozenset(
    names("""Abs Acos Acosh Add And Asin Asinh Atan Atanh BitCast BitShift BitwiseAnd BitwiseNot
    BitwiseOr BitwiseXor Cast CastLike Ceil Celu Clip Cos Cosh Div Elu Equal Erf Exp Expm1 Floor
    GeGLU Gelu Greater GreaterOrEqual HardSigmoid HardSwish IsInf IsNaN LeakyRelu Less LessOrEqual
    Log Log1p Max Mean Min Mish Mod Mul Neg Not Or PRelu Pow Reciprocal RegexFullMatch Relu Round
    Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt StringConcat Sub Sum SwiGLU Swish Tan
    Tanh ThresholdedRelu Where Xor ai.onnx.ml.Binarizer ai.onnx.ml.LabelEncoder""")
)
# Elementwise in the first operand; the others are parameters that do not broadcast as numpy's do.
ELEMENTWISE_IN_FIRST = frozenset(names("DequantizeLinear QuantizeLinear"))


def is_training_dropout(node: ExecutedNode) -> bool:
    if node.operator != "Dropout":
        return False
    if node.version < 12:
        return node.version < 7 and not node.attribute("is_test")
    return bool(node.wide(2).any() and node.wide(1, default=0.5).any())


def data_operands(node: ExecutedNode) -> tuple[int, ...] | range | None:
    """The operands whose elements the node copies, or None if it is not a copying node."""
    if node.operator not in _DATA_OPERANDS:
        return None
    computes = (
        node.attribute("reduction", "none") != "none"
        or (node.operator in ("Resize", "Upsample") and node.attribute("mode") != "nearest")
        or is_training_dropout(node)
    )
    return None if computes else _DATA_OPERANDS[node.operator]


def only_moves(node: ExecutedNode) -> bool:
    """Whether the node leaves every number as it is. A function's body speaks for the function."""
    return node.operator in _CONTAINERS or not node.operator or data_operands(node) is not None
