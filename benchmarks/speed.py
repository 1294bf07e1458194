"""refonnx, with kernels on and off, beside onnxruntime and onnx.reference.

python benchmarks/speed.py                             everything
python benchmarks/speed.py nodes --only Exp --quick    one part, beside onnxruntime alone
"""

import argparse
import json
import os
from dataclasses import asdict
from pathlib import Path

FORMAT_VERSION = 2

# Before numpy loads: BLAS picks its own code for the CPU, and uses all cores.
for _name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"):
    os.environ.pop(_name, None)
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def main() -> None:
    import show
    from parts import ORT, OURS, PARTS, RUNTIMES, Bench
    from timing import machine

    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; all by default")
    parser.add_argument(
        "--only", default="", help="the nodes, layers and models whose name holds this"
    )
    parser.add_argument("--quick", action="store_true", help="time refonnx and onnxruntime alone")
    parser.add_argument("--rounds", type=int, default=5, help="turns that each runtime gets")
    parser.add_argument("--out", type=Path, default=Path("build"), help="for speed.json and .png")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no part {min(unknown)!r}: there are {', '.join(PARTS)}")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")

    hardware = machine()
    bench = Bench((OURS, ORT) if options.quick else RUNTIMES, options.rounds, options.only)
    for name in options.parts or PARTS:
        PARTS[name](bench)
    print(", ".join(f"{key}: {value}" for key, value in hardware.items()), end="\n\n")
    print(show.tables(bench))

    options.out.mkdir(parents=True, exist_ok=True)
    results = {"version": FORMAT_VERSION, "machine": hardware, **asdict(bench)}
    (options.out / "speed.json").write_text(json.dumps(results, indent=1) + "\n")
    if bench.rows:
        title = "{cpu}, {cores} cores, {kernels} kernels".format(**hardware)
        show.plot(bench, title, options.out / "speed.png")


if __name__ == "__main__":
    main()
