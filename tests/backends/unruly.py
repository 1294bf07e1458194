"""Backends for the worker's tests. The feed `x` tells `obey` how to misbehave."""

import ctypes
import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
from onnx.backend import base

kept = []


def obey(model, feeds, *, marker=None):
    """Returns the worker's process id."""
    if marker:
        with open(marker, "a") as file:
            print(os.getpid(), file=file)
    match str(feeds["x"]):
        case "segfault":
            os.write(2, b"last words\n")
            ctypes.string_at(0)
        case "exit":
            os._exit(3)
        case "hang":
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            time.sleep(60)
        case "spawn":
            print(subprocess.Popen(["sleep", "60"]).pid)
            time.sleep(60)
        case "slow":
            time.sleep(0.3)
            return np.array(-1)
        case "shout":
            os.write(1, b"\x80\xff" * 200_000)
            print("the end", file=sys.stderr)
        case "leak":
            kept.append(np.ones(40 << 20, np.uint8))
        case "gorge":
            np.empty(200 << 20, np.uint8)
        case "die later":
            threading.Timer(0.05, os.abort).start()
        case "refuse":
            raise NotImplementedError("not today")
        case "fail":
            raise ValueError("bad luck")
    return np.array(os.getpid())


def scale(model, feeds, *, by=1):
    return {"y": feeds["x"] * by}


class Doubler(base.Backend):
    @classmethod
    def prepare(cls, model, device="CPU", **kwargs):
        return cls()

    def run(self, inputs):
        return tuple(2 * x for x in inputs)


prepare = Doubler.prepare
