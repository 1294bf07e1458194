"""refonnx, with kernels on and off, beside onnxruntime and onnx.reference.

python benchmarks/peers.py
"""

import os
import time
from collections.abc import Callable

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx.parser
import onnxruntime
from onnx.reference import ReferenceEvaluator

import refonnx

NODES = ["Add(x, x)", "Relu(x)", "Exp(x)", "Tanh(x)", "Erf(x)", "ReduceSum(x)", "Softmax(x)"]


def best_time(run: Callable[[], object]) -> float:
    times: list[float] = []
    while len(times) < 3 or sum(times) < 0.2:
        started = time.perf_counter()
        run()
        times.append(time.perf_counter() - started)
    return min(times)


def main() -> None:
    feeds = {"x": np.random.default_rng(0).standard_normal((1024, 1024), np.float32)}
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.force_spinning_stop", "1")
    print(f"{'ms':14}{'refonnx':>16}{'no kernels':>16}{'onnxruntime':>16}{'onnx.reference':>16}")
    for node in NODES:
        model = onnx.parser.parse_model(
            '<ir_version: 10, opset_import: ["" : 21]>'
            f"g (float[1024, 1024] x) => (float[?, ?] y) {{ y = {node} }}"
        )
        ours = [refonnx.Session(model), refonnx.Session(model, kernels=False)]
        peers = [
            onnxruntime.InferenceSession(model.SerializeToString(), options),
            ReferenceEvaluator(model),
        ]
        times = [best_time(lambda session=session: session.run(feeds)) for session in ours]
        times += [best_time(lambda peer=peer: peer.run(None, feeds)) for peer in peers]
        print(f"{node:14}" + "".join(f"{1e3 * seconds:16.2f}" for seconds in times))


if __name__ == "__main__":
    main()
