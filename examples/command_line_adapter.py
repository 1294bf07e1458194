"""An adapter for a runtime that is driven through a command line.

    refonnx diff model.onnx --backend command_line_adapter:run

As a stand-in for your runtime, it drives `refonnx run`.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx

COMMAND = [sys.executable, "-m", "refonnx", "run"]


def run(model: onnx.ModelProto, feeds: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        onnx.save(model, folder / "model.onnx")
        arguments = ["model.onnx", "--save", "outputs.npz"]
        for index, (name, value) in enumerate(feeds.items()):
            np.save(folder / f"{index}.npy", value)  # By number: a name may not fit a file.
            arguments.append(f"--input={name}={index}.npy")
        done = subprocess.run([*COMMAND, *arguments], cwd=folder, capture_output=True, text=True)
        if done.returncode < 0:
            os.kill(os.getpid(), -done.returncode)  # The worker dies the same death: `crash`.
        if "unknown operator" in done.stderr:
            raise NotImplementedError(done.stderr)  # `unsupported`
        if done.returncode:
            raise RuntimeError(done.stderr)  # `error`
        with np.load(folder / "outputs.npz") as outputs:
            return dict(outputs)
