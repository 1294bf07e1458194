"""Stand-ins for other runtimes' interfaces."""

from refonnx.compat.backend import Backend
from refonnx.compat.inference_session import InferenceSession
from refonnx.compat.reference_evaluator import ReferenceEvaluator

__all__ = ["Backend", "InferenceSession", "ReferenceEvaluator"]
