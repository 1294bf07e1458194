"""Whether a dump of MiniLM names the one node that is 5% off, beside Polygraphy on the same dumps.

    python -m benchmarks.dumps [--type float16] [--seed 0] [--faults 20] [--tokens 32]

The device is onnxruntime with every value as an output. The faulty nodes are drawn from all that
compute numbers from the inputs. Polygraphy (`pip install polygraphy`) compares each dump with the
oracle's values: at its default tolerance, and at the smallest power of ten that the sound dump
passes, which a user cannot know beforehand.
"""

import argparse
import time

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import refonnx
from benchmarks import planting
from benchmarks.minilm_fault import TYPES, feeds_for, model_in
from refonnx.graph.walk import foldable

GAIN = 1.05
DEFAULT_TOLERANCE = 1e-5  # Polygraphy's


def dump_of(model, feeds, faulty=None):
    """Every value as onnxruntime computes it, with the one named `faulty` scaled."""
    device = onnx.ModelProto()
    device.CopyFrom(model)
    graph = device.graph
    names = [name for node in graph.node if node.op_type != "Constant" for name in node.output]
    if faulty:
        at = next(k for k, node in enumerate(graph.node) if faulty in node.output)
        outputs = graph.node[at].output
        outputs[list(outputs).index(faulty)] = "right"
        graph.initializer.append(numpy_helper.from_array(np.float32(GAIN), "gain"))
        code = helper.np_dtype_to_tensor_dtype(refonnx.run(model, feeds, [faulty])[0].dtype)
        scaling = (
            helper.make_node("Cast", ["right"], ["wide"], to=TensorProto.FLOAT),
            helper.make_node("Mul", ["wide", "gain"], ["scaled"]),
            helper.make_node("Cast", ["scaled"], [faulty], to=code),
        )
        for node in reversed(scaling):
            graph.node.insert(at + 1, node)
    del graph.output[:]
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    return dict(zip(names, planting.onnxruntime.run(device, feeds), strict=True))


def candidates(model, dump):
    """Tensors of numbers. Sizes and masks are left out: 5% more is the same mask."""
    nodes = model.graph.node
    known = foldable(nodes, (t.name for t in model.graph.initializer), {}, shapes=True)
    is_numeric = {name: x.size > 1 and len(np.unique(x)) > 2 for name, x in dump.items()}
    return [name for name in dump if is_numeric[name] and name not in known]


def first_flagged(right, dump, tolerance):
    from polygraphy.comparator import IterationResult, SimpleCompareFunc
    from polygraphy.logger import G_LOGGER

    compare = SimpleCompareFunc(rtol=tolerance, atol=tolerance, fail_fast=True)
    with G_LOGGER.verbosity(G_LOGGER.CRITICAL), np.errstate(all="ignore"):
        results = compare(IterationResult(right, runner_name="oracle"), IterationResult(dump))
    return next((name for name, passed in results.items() if not passed), None)


def measure(dtype, args):
    model, feeds = model_in(dtype, args.tokens, args.seed), feeds_for(args.tokens, args.seed)
    sound = dump_of(model, feeds)
    right = dict(refonnx.run(model, feeds, list(sound)).items())
    started = time.process_time()
    verdict = refonnx.compare(model, feeds, sound).verdict
    seconds = time.process_time() - started
    tuned = next(10.0**k for k in range(-5, 9) if not first_flagged(right, sound, 10.0**k))
    named = np.zeros(3, int)
    rng = np.random.default_rng(args.seed)
    for faulty in map(str, rng.choice(candidates(model, sound), args.faults, replace=False)):
        dump = dump_of(model, feeds, faulty)
        report = refonnx.compare(model, feeds, dump)
        is_named = report.culprit is not None and faulty in report.culprit.output
        flagged = [first_flagged(right, dump, x) for x in (DEFAULT_TOLERANCE, tuned)]
        named += [is_named, *(name == faulty for name in flagged)]
        if args.show or not is_named:
            print(f"{faulty}: Polygraphy flags {flagged}\n{report}\n")
    alarm = first_flagged(right, sound, DEFAULT_TOLERANCE) or "none"
    cells = dtype, verdict, named[0], f"{seconds:.1f}", alarm, named[1], f"{named[2]} at {tuned:g}"
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--type", choices=TYPES)
    parser.add_argument("--seed", type=int, default=0, help="chooses the text and the nodes")
    parser.add_argument("--faults", type=int, default=20)
    parser.add_argument("--tokens", type=int, default=32)
    parser.add_argument("--show", action="store_true", help="print every report")
    args = parser.parse_args()
    print("| type | sound | named | CPU s | Polygraphy's first on the sound | named | tuned |")
    print("| --- | --- | --: | --: | --- | --: | --: |")
    for dtype in [args.type] if args.type else TYPES:
        measure(dtype, args)


if __name__ == "__main__":
    main()
