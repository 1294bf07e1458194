"""The oracle with planted bugs. `bugs` names them, joined by plus signs."""

import itertools
import os
import time
from pathlib import Path

import numpy as np
from onnx import numpy_helper

import refonnx

_calls = itertools.count()


def run(model, feeds, *, bugs="", control=""):
    """Files in the folder `control` change the backend without changing its name."""
    bugs, nodes = set(bugs.split("+")), model.graph.node
    operators = [node.op_type for node in nodes]
    if control and Path(control, "fixed").exists():
        bugs = set()
    if control and "Neg" in operators:
        with Path(control, "calls").open("a") as calls:
            calls.write(".")
        limit = Path(control, "hang_after")
        if limit.exists() and Path(control, "calls").stat().st_size > int(limit.read_text()):
            Path(control, "hanging").write_text(str(os.getpid()))
            time.sleep(600)
    if control and Path(control, "raises").exists():
        raise RuntimeError("a new version cannot lower anything")
    if control and Path(control, "refuses").exists():
        raise NotImplementedError("a new version has dropped it")
    if "refuses" in bugs and "Floor" in operators:
        raise NotImplementedError("no rounding")
    if "raises" in bugs and "Ceil" in operators:
        name = nodes[operators.index("Ceil")].name
        raise RuntimeError(f"cannot lower {name} after {next(_calls)} passes")
    if "hangs" in bugs and operators == ["Neg"]:
        time.sleep(600)
    if "hangs" in bugs and "Neg" in operators:
        raise RuntimeError("cannot fuse a negation")
    for node in nodes:
        if "neg" in bugs and node.op_type == "Neg":
            node.op_type = "Abs"
        if "flaky" in bugs and node.op_type == "Neg" and next(_calls) % 3 != 1:
            node.op_type = "Abs"
        if "upper" in bugs and node.op_type == "Trilu":
            del node.attribute[:]
        if "keepdims" in bugs and any(x.name == "keepdims" and not x.i for x in node.attribute):
            if any(x.ndim > 2 for x in feeds.values()):
                raise RuntimeError("the result has too many axes")
            next(x for x in node.attribute if x.name == "keepdims").i = 1
        feeding = [x for x in nodes if node.input[:1] == x.output[:1]]
        if "fusion" in bugs and node.op_type == "Abs" and any(x.op_type == "Neg" for x in feeding):
            node.op_type = "Identity"
    outputs = list(refonnx.run(model, feeds))
    if "nan" in bugs and "Trilu" in operators:
        outputs = [np.where(np.isnan(y), y.dtype.type(0), y) for y in outputs]
    tensors = [*feeds.values(), *map(numpy_helper.to_array, model.graph.initializer)]
    if "double" in bugs and "Reduce" in operators[0] and all(map(np.size, tensors)):
        outputs = [
            y - y % 1024 * (np.abs(y) > 2**53) if y.dtype == np.int64 else y for y in outputs
        ]
    if "raw" in bugs:
        outputs = [y.view(f"V{y.itemsize}") for y in outputs]
    if "narrow" in bugs:
        outputs = [
            y.astype(np.int32).astype(y.dtype) if y.dtype == np.int64 else y for y in outputs
        ]
    return outputs
