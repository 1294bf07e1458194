"""The time and the memory that a model of 3 GB takes.

    python -m benchmarks.large_model FOLDER [--gigabytes 3] [--tokens 32] [JOB ...]

It writes a decoder-like stack with an embedding table and external data into FOLDER, and runs each
job in a process of its own. The peak is that process's resident memory, mapped weights included.
"""

import argparse
import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
from onnx import TensorProto

import refonnx

WIDTH, INNER, VOCABULARY = 2048, 8192, 32_000
BLOCK = """
    n{k} = LayerNormalization(h{k}, ones)  u{k} = MatMul(n{k}, up{k})  g{k} = Gelu(u{k})
    d{k} = MatMul(g{k}, down{k})  h{next} = Add(h{k}, d{k})"""


def write(path, gigabytes):
    blocks = round((gigabytes * 1e9 / 4 - 2 * VOCABULARY * WIDTH) / (2 * WIDTH * INNER) + 0.5)
    body = "".join(BLOCK.format(k=k, next=k + 1) for k in range(blocks))
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 21]>
        g (int64[1,N] ids) => (float[1,N,{VOCABULARY}] logits) {{
        h0 = Gather(table, ids) {body} logits = MatMul(h{blocks}, head) }}""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(WIDTH, "f"), "ones"))
    shapes = {"table": (VOCABULARY, WIDTH), "head": (WIDTH, VOCABULARY)}
    for k in range(blocks):
        shapes |= {f"up{k}": (WIDTH, INNER), f"down{k}": (INNER, WIDTH)}
    rng = np.random.default_rng()
    with path.with_suffix(".data").open("wb") as file:
        for name, shape in shapes.items():
            x = rng.standard_normal(shape, np.float32) / np.float32(shape[0] ** 0.5)
            tensor = model.graph.initializer.add(name=name, dims=shape, data_type=TensorProto.FLOAT)
            tensor.data_location = TensorProto.EXTERNAL
            place = {"location": Path(file.name).name, "offset": file.tell(), "length": x.nbytes}
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))
            x.tofile(file)
    onnx.save(model, path)


def wrong_outputs(path, feeds):
    return refonnx.compare(path, feeds, refonnx.run(path, feeds)[0] * np.float32(1.001)).verdict


def dump(path, feeds):
    values = dict(refonnx.run(path, feeds, ["h2", "u2", "g2", "h3", "logits"]).items())
    return repr(refonnx.compare(path, feeds, values | {"g2": values["g2"] * np.float32(1.05)}))


JOBS = {
    "diff": lambda path, feeds: str(refonnx.diff(path, feeds, timeout=600)).splitlines()[0],
    "wrong-outputs": wrong_outputs,
    "dump": dump,
    "two-models": lambda path, feeds: refonnx.diff_models(path, path, feeds).verdict,
    "precision": lambda path, feeds: f"{refonnx.precision(path, feeds).error:.2g}",
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join(JOBS))
    parser.add_argument("--gigabytes", type=float, default=3)
    parser.add_argument("--tokens", type=int, default=32)
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    path = args.folder / "large.onnx"
    if args.here:
        feeds = {"ids": np.random.default_rng().integers(VOCABULARY, size=(1, args.tokens))}
        result, size = JOBS[args.jobs[0]](path, feeds), path.with_suffix(".data").stat().st_size
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        figures = f"{time.process_time():.0f} | {size / 1e9:.2f} | {peak / size:.2f}"
        print(f"| {args.jobs[0]} | {result} | {figures} |")
        return
    if not path.exists():
        args.folder.mkdir(parents=True, exist_ok=True)
        write(path, args.gigabytes)
    print("| job | result | CPU s | file, GB | peak over file |\n| --- | --- | --: | --: | --: |")
    for job in args.jobs or JOBS:
        words = args.folder, job, "--here", f"--tokens={args.tokens}"
        subprocess.run([sys.executable, "-m", "benchmarks.large_model", *words], check=True)


if __name__ == "__main__":
    main()
