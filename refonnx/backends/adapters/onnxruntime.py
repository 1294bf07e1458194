"""ONNX Runtime."""

import os
from collections.abc import Mapping
from typing import Any, Literal

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnx
import onnxruntime

from refonnx.backends.portable import in_graph_order

LEVELS = {
    "none": onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL,
    "basic": onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC,
    "extended": onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED,
    "all": onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL,
}


def run(
    model: onnx.ModelProto,
    feeds: Mapping[str, Any],
    *,
    optimization: Literal["none", "basic", "extended", "all"] = "all",
    provider: str = "CPUExecutionProvider",
    threads: int = 1,
) -> list[Any]:
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = LEVELS[optimization]
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=[provider], enable_fallback=False
    )
    return in_graph_order(session.run(None, dict(feeds)), list(model.graph.output))


def check(provider: str = "CPUExecutionProvider", **others: Any) -> None:
    """onnxruntime would only warn, and test the CPU instead."""
    if provider not in (available := onnxruntime.get_available_providers()):
        raise ValueError(f"onnxruntime has no provider {provider!r}, only {', '.join(available)}")
