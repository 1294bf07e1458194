"""A backend with passes of its own, some of which are wrong."""

import numpy as np

import refonnx

PASSES = ["fold", "fuse-neg-abs", "fuse-neg-abs-late", "fuse-exp-log", "fuse-relu-sin", "cleanup"]


def has_pair(model, first, second):
    made = {node.output[0] for node in model.graph.node if node.op_type == first}
    return any(x.op_type == second and made & {*x.input} for x in model.graph.node)


def run(model, feeds, *, disabled_optimizers=(), fired_optimizers=None):
    on = set(PASSES) - set(disabled_optimizers)
    outputs = list(refonnx.run(model, feeds))
    # Either of two passes makes this mistake, and only after `fold` has prepared the graph.
    wrong = has_pair(model, "Neg", "Abs") and "fold" in on
    wrong = wrong and bool(on & {"fuse-neg-abs", "fuse-neg-abs-late"})
    if has_pair(model, "Exp", "Log") and "fuse-exp-log" in on:
        if fired_optimizers is not None:
            fired_optimizers.append("fuse-exp-log")
        wrong = True
    if has_pair(model, "Relu", "Sin") and "fuse-relu-sin" in on:
        raise NotImplementedError("no kernel for ReluSin")
    if any(node.op_type == "Tan" for node in model.graph.node):
        raise NotImplementedError("no kernel for Tan")
    wrong = wrong or any(node.op_type == "Cos" for node in model.graph.node)
    return [np.asarray(x + x.dtype.type(1)) for x in outputs] if wrong else outputs


run.optimizers = PASSES
