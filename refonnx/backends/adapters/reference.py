"""The evaluator that comes with onnx."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from refonnx.backends.portable import in_graph_order


def run(model: onnx.ModelProto, feeds: Mapping[str, Any]) -> list[Any]:
    # It takes a map's values for scalars, and would nest an array of rank 0 in its result.
    given = {
        name: {key: np.asarray(x)[()] for key, x in value.items()}
        if isinstance(value, dict)
        else value
        for name, value in feeds.items()
    }
    return runtime_run(model, given)


def runtime_run(model: onnx.ModelProto, feeds: dict[str, Any]) -> list[Any]:
    results = ReferenceEvaluator(model).run(None, feeds)
    return in_graph_order(results, list(model.graph.output))
