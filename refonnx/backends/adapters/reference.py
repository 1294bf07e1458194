"""The evaluator that comes with onnx."""

from collections.abc import Mapping
from typing import Any

import onnx
from onnx.reference import ReferenceEvaluator

from refonnx.backends.portable import in_graph_order


def run(model: onnx.ModelProto, feeds: Mapping[str, Any]) -> list[Any]:
    results = ReferenceEvaluator(model).run(None, dict(feeds))
    return in_graph_order(results, list(model.graph.output))
