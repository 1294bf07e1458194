"""Backends with one fault each, which a worker or a saved test can import."""

import os
import time

import onnx


def _nodes(nodes):
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from _nodes(attribute.g.node)


def sound(model, feeds):
    from onnx.reference import ReferenceEvaluator

    return ReferenceEvaluator(model).run(None, dict(feeds))


def cosine(model, feeds):
    """Takes Sin for Cos, wherever it is, until FIXED is set."""
    for node in _nodes([*model.graph.node, *(n for f in model.functions for n in f.node)]):
        if node.op_type == "Sin" and not os.environ.get("FIXED"):
            node.op_type = "Cos"
    return sound(model, feeds)


def _has_sin(model: onnx.ModelProto):
    return any(node.op_type == "Sin" for node in model.graph.node)


def aborts(model, feeds):
    return os.abort() if _has_sin(model) else sound(model, feeds)


def hangs(model, feeds):
    return time.sleep(60) if _has_sin(model) else [*feeds.values()][:1]
