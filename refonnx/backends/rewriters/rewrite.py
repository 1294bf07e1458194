"""Calling an optimiser, and checking the form of its result. Reproducers copy from this file."""

from collections.abc import Callable, Mapping
from typing import Any

import onnx

from refonnx.backends.rewriters.interface import interface_changes


def rewrite(
    function: Callable[..., Any], model: onnx.ModelProto, options: Mapping[str, Any]
) -> tuple[onnx.ModelProto, str | None]:
    """What `function` makes of a copy of the model, and what is wrong with that, if anything."""
    own = onnx.ModelProto()
    own.CopyFrom(model)
    try:
        result = function(own, **options)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        if complaint := checker_complaint(model, full=True):
            raise NotImplementedError(f"the model itself is invalid: {complaint}") from error
        raise
    if result is None:  # It works in place.
        result = own
    elif isinstance(result, tuple) and result:  # onnxsim adds whether its own check passed.
        result = result[0]
    if not isinstance(result, onnx.ModelProto):
        return own, f"the pass returned {type(result).__name__} instead of a model"
    if change := next(interface_changes(model, result), None):
        return result, f"the pass changed the interface: {change}"
    for full in (False, True):
        # The checker stops at its first complaint, so it cannot compare two invalid models.
        complaint = checker_complaint(result, full=full)
        if complaint and not checker_complaint(model, full=full):
            return result, f"the rewritten model is invalid: {complaint}"
    return result, None


def checker_complaint(model: onnx.ModelProto, *, full: bool) -> str | None:
    try:
        onnx.checker.check_model(model, full_check=full)
    except Exception as error:  # C++ raises many kinds.
        return str(error).strip() or type(error).__name__
    return None


def feeds_for(model: onnx.ModelProto, feeds: Mapping[str, Any]) -> dict[str, Any]:
    """An input that has a default and no effect may be gone."""
    return {info.name: feeds[info.name] for info in model.graph.input if info.name in feeds}
