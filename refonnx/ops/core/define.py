"""The decorators of built-in operators: one for each class of the numeric promise."""

from collections.abc import Callable
from functools import partial
from typing import Any

from refonnx.ops.core.facts import Facts
from refonnx.ops.core.registry import BUILT_IN, Function, Numerics, Operator, registering

MICROSOFT = "com.microsoft"
ML = "ai.onnx.ml"
PREVIEW = "ai.onnx.preview"
TRAINING = "ai.onnx.preview.training"

# The newest specification that the operators were written from. A later schema may have changed
# an operator's meaning, so none of them serves it.
KNOWN_OPSETS = {"": 29, ML: 5, PREVIEW: 1, TRAINING: 1, MICROSOFT: 1}


def _define(
    numerics: Numerics, name: str, facts: Facts, *, since: int = 1, domain: str = "", **fields: Any
) -> Callable[[Function], Function]:
    """A function serves every version from `since` up to the next function's `since`.

    `fields` are other fields of `Operator`, such as `typed_by`.
    """
    fields = {
        "name": name,
        "domain": domain,
        "since": since,
        "until": KNOWN_OPSETS[domain],
    } | fields
    return registering(
        Operator, BUILT_IN, numerics=numerics, facts=facts, needs_schema=True, **fields
    )


exact = partial(_define, "exact")
elementary = partial(_define, "elementary")
accumulating = partial(_define, "accumulating")
