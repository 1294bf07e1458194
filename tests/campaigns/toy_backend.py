"""The oracle, with the gaps and faults that its options ask for."""

import os
import signal
import time
from pathlib import Path

import refonnx
from refonnx.graph.walk import all_nodes


def run(model, feeds, *, lacks="", wrong="", raises="", aborts="", hangs="", by=1, mark=""):
    nodes = [*model.graph.node, *(node for f in model.functions for node in f.node)]
    held = {node.op_type for node in all_nodes(nodes)}
    if held & set(lacks.split("+")):
        raise NotImplementedError("an operator is missing")
    if raises in held:
        raise ValueError("an internal check failed")
    if aborts in held:
        os.kill(os.getpid(), signal.SIGKILL)
    if hangs in held:
        if mark:
            Path(mark).touch()
        time.sleep(100)
    return [y + y.dtype.type(by) if wrong in held else y for y in refonnx.run(model, feeds)]
