"""Values for the attributes that no operand's shape constrains.

Enumerated ones are not here: they come from the annotations of the operators' functions.
"""

from functools import cache
from typing import Any

from onnx import AttributeProto

from refonnx.strategies.options import Schema

_FLAGS = """
    align_corners antialias ceil_mode count_include_pad detect_negative detect_positive
    exclude_outside exclusive input_forget interleaved inverse is_case_sensitive is_causal keepdims
    largest linear_before_reset multi_class one_class onesided periodic reverse saturate
    rotary_interleaved select_last_index sorted transA transB unidirectional upper
"""
_FACTORS = (1.0, 0.5, 2.0, 0.1, 0.0, -1.0, 1.5)
_RATES = (0.5, 0.9, 0.1, 0.0)

# By the attribute's name, or by "Operator.name" where that operator differs.
_VALUES: dict[str, tuple[Any, ...]] = dict.fromkeys(_FLAGS.split(), (0, 1)) | {
    "alpha": _FACTORS,
    "beta": _FACTORS,
    "gamma": _FACTORS,
    "bias": (1.0, 0.5, 2.0),
    "clip": (1.0, 0.5, 3.0),
    "cubic_coeff_a": (-0.75, -0.5, -1.0),
    "decay_factor": _RATES,
    "epsilon": (1e-5, 1e-3, 0.5, 1e-12),
    "extrapolation_value": (0.0, 1.0, 10.0),
    "lambd": (1.0, 0.5, 0.0, 2.0),
    "momentum": _RATES,
    "norm_coefficient": _RATES,
    "norm_coefficient_post": _RATES,
    "p": (1, 2, 3),
    "sampling_ratio": (0, 1, 2, 3),
    "seed": (0.0, 1.0, 42.0),
    "softcap": (0.0, 1.0, 30.0),
    "spatial_scale": (1.0, 0.5, 0.25, 2.0),
    "threshold": (0.0, 1.0, -0.5),
    "Adam.alpha": _RATES,
    "Adam.beta": _RATES,
    "Attention.scale": (1.0, 0.5, 0.125),
    "Celu.alpha": (1.0, 0.5, 2.0, -1.0),
    "EyeLike.k": (0, 1, -1, 2, -3, 100),
    "FlexAttention.scale": (1.0, 0.5, 0.125),
    "LRN.alpha": (1e-4, 1.0, 0.5),
    "LRN.beta": (0.75, 0.5, 1.0),
    "LRN.size": (1, 3, 2, 5, 4),
    "LinearAttention.chunk_size": (1, 2, 64),
    "LinearAttention.scale": (0.0, 1.0, 0.5),
    "RoiAlign.output_height": (1, 2, 3),
    "RoiAlign.output_width": (1, 2, 3),
    "Shrink.bias": (0.0, 1.0, 0.5, -1.0),
}
_SINGLE = (AttributeProto.INT, AttributeProto.FLOAT, AttributeProto.STRING)


@cache
def free_attributes(schema: Schema) -> dict[str, tuple[Any, ...]]:
    """The values to draw from, for each attribute that has such a list."""
    operator, found = schema.operator, {}
    for name, kind in sorted(schema.signature.attribute_types.items()):
        listed = _VALUES.get(f"{operator.name}.{name}") or _VALUES.get(name)
        if kind in _SINGLE and (values := operator.parameters.choices.get(name) or listed):
            found[name] = values
    return found
