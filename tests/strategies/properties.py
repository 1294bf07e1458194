"""What must hold of refonnx on every generated case.

The long profile:  python -m tests.strategies.properties --count 100000 --seed 0
"""

import argparse
import copy
import random
import sys
import time
from collections import Counter

import numpy as np
import onnx
from onnx import AttributeProto, ModelProto, numpy_helper

import refonnx
from refonnx.ops.core.define import MICROSOFT
from refonnx.runtime.session import run_with_hook
from refonnx.strategies.grow import generate
from refonnx.strategies.options import Options
from refonnx.values.types import decode_type
from tests.native.harness import eager_kernels
from tests.strategies.bodies import check_function_body
from tests.strategies.comparing import differs, largest, lenient
from tests.strategies.conversion import check_conversion
from tests.strategies.laws import check_law


def check(case, rng, converted=0.25):
    """Assert every property. Return how many comparisons of each kind that took.

    ONNX's version converter costs more than all the rest, so only a share is `converted`.
    """
    model, feeds = case
    totals, before = Counter(cases=1), copy.deepcopy(feeds)
    onnx.checker.check_model(model, full_check=True)
    events = []
    session = refonnx.Session(model, kernels=False, strict=True, threads=1)
    outputs = run_with_hook(session, feeds, None, events.append)
    totals["nodes run"] = len(events)
    totals["shapes inferred"] = check_inference(model, events)
    totals["kernel calls"] = check_kernels(case, events)
    once = {event.step.outputs: event for event in events}
    totals["function bodies"] = sum(check_function_body(model, e) for e in once.values())
    if rng.random() < converted:
        totals["conversions"] = check_conversion(case, outputs, events, rng)
    totals["laws"] = bool(check_law([*feeds.values(), *outputs], rng))
    totals["damaged models refused"] = check_damaged(case, rng)
    assert not differs(list(feeds.values()), list(before.values())), "a feed was changed"
    return totals


def check_inference(model, events):
    """Types and shapes are those that ONNX infers when the outputs declare none."""
    bare = copy.copy(model)
    del bare.graph.output[:]
    graph = onnx.shape_inference.infer_shapes(bare, check_type=True).graph
    types = {info.name: decode_type(info.type) for info in (*graph.input, *graph.value_info)}
    values, unjudged = {}, {info.name for info in bare.graph.value_info}
    for event in reversed(events):  # Gradient runs some nodes a second time, in float64.
        values.update(zip(event.step.outputs, event.outputs, strict=False))
        unjudged.update(event.step.outputs if inference_is_wrong(event, types) else ())
    inferred = [info.name for info in graph.value_info if info.name not in unjudged]
    for name in inferred:
        assert fits(values[name], types[name]), f"{name} is not the inferred {types[name]!r}"
    return len(inferred)


def inference_is_wrong(event, types):
    """Why ONNX infers another shape than its text gives, if it does."""
    node, attributes = event.step.node, event.step.attributes
    if node.domain:
        return None
    if node.op_type == "ConvTranspose" and "SAME" in attributes["auto_pad"]:
        spans = (np.array(event.inputs[1].shape[2:]) - 1) * attributes.get("dilations", 1) + 1
        if (attributes.get("strides", 1) > spans).any():
            return "it gives less than input x stride where the stride is longer than the kernel"
    if node.op_type == "Attention" and event.inputs[2].ndim == 3 and node.input[2] in types:
        shape = types[node.input[2]].shape
        if not (shape and isinstance(shape[2], int)):
            return "it takes an unknown hidden size of V as 0"
    return None


def fits(value, declared):
    match declared.kind:
        case "optional":
            return value is None or fits(value, declared.item)
        case "seq":
            return isinstance(value, list) and all(fits(item, declared.item) for item in value)
        case "map":
            return isinstance(value, dict)
        case None:
            return True
    shape = value.shape if declared.shape is None else declared.shape
    sizes = zip(value.shape, shape, strict=False)
    same_sizes = all(size == dim for size, dim in sizes if isinstance(dim, int))
    return value.dtype == declared.dtype and value.ndim == len(shape) and same_sizes


def check_kernels(case, events):
    """Each kernel gives what numpy gave for the same operands, within the operator's promise."""
    expected, calls = iter(events), []

    def compare(event):
        want, numerics = next(expected), event.step.operator.numerics
        tolerance = {}
        if event.implementation != "numpy":
            calls.append(event)
            if numerics != "exact":
                terms = max(x.size for x in event.inputs if x is not None)
                noise = terms**2 * 2.0**-52 * largest(event.inputs) * (numerics == "accumulating")
                first = next((y for y in want.outputs if y is not None), np.zeros(()))
                ulps = 8 if first.dtype == np.float64 else 1
                tolerance = {"ulps": ulps, "atol": noise}
        reason = differs(list(event.outputs), list(want.outputs), **tolerance)
        assert not reason, f"{event.step.node.name} by {event.implementation}: {reason}"
        event.outputs = want.outputs

    with eager_kernels():
        run_with_hook(refonnx.Session(case.model, threads=1), case.feeds, None, compare)
    return len(calls)


def check_damaged(case, rng):
    """A damaged model runs or raises a RefOnnxError. Return whether it raised."""
    model = ModelProto()
    model.CopyFrom(case.model)
    _damage(model, rng)
    try:
        with lenient():
            refonnx.run(model, case.feeds, limits=refonnx.Limits(memory=2**22, seconds=0.5))
    except refonnx.RefOnnxError:
        return True
    return False


def _damage(model, rng):
    graph, number = model.graph, rng.choice((-1, 0, 1, 2, -7, 2**31, 2**63 - 1, -(2**63)))
    node = rng.choice(graph.node)
    indices = [tensor for tensor in graph.initializer if tensor.data_type == tensor.INT64]
    kind = rng.randrange(5)
    if kind == 0 and indices:
        tensor = rng.choice(indices)
        tensor.CopyFrom(numpy_helper.from_array(np.full(tensor.dims, number), tensor.name))
    elif kind <= 1 and node.attribute:
        attribute = rng.choice(node.attribute)
        if attribute.type == AttributeProto.INT:
            attribute.i = number
        elif attribute.ints:
            attribute.ints[rng.randrange(len(attribute.ints))] = number
        else:
            node.attribute.remove(attribute)
    elif kind <= 2 and node.input:
        names = ["", *(x.name for x in (*graph.input, *graph.initializer)), *node.output]
        node.input[rng.randrange(len(node.input))] = rng.choice(names)
    elif kind <= 3:
        model.opset_import[0].version = rng.randint(1, onnx.defs.onnx_opset_version())
    else:
        node.op_type = rng.choice(graph.node).op_type


def profile(seeds):
    """Each seed with its case. Most have the default options."""
    choices = [Options()] * 5 + [
        Options([MICROSOFT, "Add", "Cast", "MatMul", "Relu", "Reshape", "Transpose"], max_nodes=4),
        Options(max_nodes=1),
        Options(max_nodes=3, special_values=False, constant_shapes=True),
        Options(undefined=False),
    ]
    return ((seed, choices[seed % len(choices)]) for seed in seeds)


def main():
    parser = argparse.ArgumentParser(description="Check refonnx's properties on generated cases.")
    parser.add_argument("--count", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=0, help="of the first case; the rest follow it")
    parser.add_argument("--converted", type=float, default=0.25, help="the share of cases")
    parser.add_argument("--show", action="store_true", help="print each failing case")
    arguments = parser.parse_args()
    totals, failures = Counter(), 0
    for seed, options in profile(range(arguments.seed, arguments.seed + arguments.count)):
        case = None
        try:
            case = generate(options, seed)
            totals += check(case, random.Random(seed), arguments.converted)
        except Exception as error:
            failures += 1
            cause = " ".join(str(error).split())[:400]
            print(f"seed {seed}: {type(error).__name__}: {cause}", flush=True)
            if arguments.show:
                print(case)
    for name, count in totals.items():
        print(f"{count:10,} {'cases passed' if name == 'cases' else name}")
    print(f"{failures:10,} cases failed\n{time.process_time():10.0f} CPU seconds")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
