"""What a worker process costs: per call, and per restart after a crash.

Run it from the repository's root: python -m benchmarks.backends
"""

import os
import statistics
import time

import numpy as np
import onnx.parser

from refonnx import RefOnnxError
from refonnx.backends import open_backend

HEADER = '<ir_version: 8, opset_import: ["": 17]>'
DIV = onnx.parser.parse_model(HEADER + "g (int32[1] x, int32[1] z) => (int32[1] y) {y = Div(x, z)}")
SOUND = {"x": np.int32([6]), "z": np.int32([3])}
FATAL = {"x": np.int32([-(2**31)]), "z": np.int32([-1])}


def echo(model, feeds):
    return feeds["x"]


def milliseconds(runner, repeats, *feeds):
    """The median time to run each of the feeds once."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        for feed in feeds:
            runner.run(DIV, feed)
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times)


def main():
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
    for label, backend in [("in process", echo), ("in a worker", "benchmarks.backends:echo")]:
        print(f"no-op {label}: {milliseconds(open_backend(backend), 2000, SOUND):.3f} ms")
    for name in ["onnxruntime", "tvm", "tract", "openvino"]:
        try:
            runner = open_backend(name)
        except RefOnnxError as error:
            print(error)
            continue
        line = f"{name}: {milliseconds(runner, 20, SOUND):.2f} ms a model"
        if runner.run(DIV, FATAL).status == "crash":
            line += f", {milliseconds(runner, 9, FATAL, SOUND):.0f} ms to crash and run the next"
        print(line)


if __name__ == "__main__":
    main()
