"""The kernels of functions of one float, some of which have attributes."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from refonnx.native import recipes
from refonnx.native.library import FLOAT_TYPES, HALVES, NARROW_TYPES, Result, c_kernel, settings
from refonnx.native.programs import Recipe, run
from refonnx.ops.core.define import MICROSOFT
from refonnx.ops.standard import activations
from refonnx.ops.standard.elementary import erf
from refonnx.values.dtypes import Array

# An operator's loop, its meaning in numpy, and the loop's parameters from its attributes.
_Form = tuple[str, Callable[..., Array], Callable[..., Sequence[float]]]
_FORMS: dict[str, _Form] = {
    "Exp": ("exp", np.exp, tuple),
    "Log": ("log", np.log, tuple),
    "Tanh": ("tanh", np.tanh, tuple),
    "Sin": ("sin", np.sin, tuple),
    "Cos": ("cos", np.cos, tuple),
    "Asin": ("asin", np.arcsin, tuple),
    "Acos": ("acos", np.arccos, tuple),
    "Atan": ("atan", np.arctan, tuple),
    "Erf": ("erf", erf, tuple),
    "Gelu": ("gelu", activations.gelu, lambda approximate: ()),
    "Sigmoid": ("sigmoid", activations.sigmoid, tuple),
    "Softplus": ("softplus", activations.softplus, tuple),
    "Softsign": ("softsign", activations.softsign, tuple),
    "Mish": ("mish", activations.mish, tuple),
    "HardSwish": ("hard_swish", activations.hard_swish, tuple),
    "HardSigmoid": ("hard_sigmoid", activations.hard_sigmoid, lambda alpha, beta: (alpha, beta)),
    "Swish": ("swish", activations.swish, lambda alpha: (alpha,)),
    "LeakyRelu": ("leaky_relu", activations.leaky_relu, lambda alpha: (alpha,)),
    "ThresholdedRelu": ("thresholded_relu", activations.thresholded_relu, lambda alpha: (alpha,)),
    "Elu": ("exponential_unit", activations.elu, lambda alpha: (alpha, 1, 1, -0.0)),
    "Celu": ("exponential_unit", activations.celu, lambda alpha: (alpha, 1 / alpha, 1, 0)),
    "Selu": (
        "exponential_unit",
        activations.selu,
        lambda alpha, gamma: (alpha * gamma, 1, gamma, 0),
    ),
}
NAMES = frozenset(_FORMS)
_IN_FLOAT64 = ("Exp", "Tanh", "Erf", "Sigmoid")


@lru_cache(maxsize=256)
def recipe_for(name: str, **attributes: Any) -> Recipe | None:
    """The loops take attributes that are positive and finite, as those of real models are."""
    loop, meaning, parameters = _FORMS[name]
    attributes.pop("consumed_inputs", None)
    if not all(0 < value < math.inf for value in attributes.values() if isinstance(value, float)):
        return None
    if attributes.get("approximate") == "tanh":
        loop = "gelu_tanh"
    return recipes.elementary(loop, partial(meaning, **attributes), parameters(**attributes))


def _is_small(x: Array) -> bool:
    # A table for a 16-bit type takes milliseconds to fill, which a small model would notice.
    return x.size < settings.least_costly or (x.size < settings.least_cheap and x.dtype in HALVES)


def _activate(name: str, x: Array, **attributes: Any) -> Result:
    if _is_small(x) or (recipe := recipe_for(name, **attributes)) is None:
        return NotImplemented
    return run(recipe, x)


for _name in _FORMS:
    c_kernel(_name, FLOAT_TYPES if _name in _IN_FLOAT64 else NARROW_TYPES)(
        partial(_activate, _name)
    )
c_kernel("QuickGelu", NARROW_TYPES, domain=MICROSOFT)(partial(_activate, "Swish"))


def _biased_gelu(approximate: str, x: Array, bias: Array | None = None) -> Result:
    if bias is None:
        return _activate("Gelu", x, approximate=approximate)
    if x.size < settings.least_costly or bias.shape != x.shape[-1:]:
        return NotImplemented
    return run(recipes.gelu_of_sum if approximate == "none" else recipes.gelu_tanh_of_sum, x, bias)


for _name, _form in (("Gelu", "none"), ("BiasGelu", "none"), ("FastGelu", "tanh")):
    c_kernel(_name, NARROW_TYPES, domain=MICROSOFT)(partial(_biased_gelu, _form))
