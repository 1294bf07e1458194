"""The test that a reproducer carries. It is copied as text, so it needs only onnx and numpy."""

import faulthandler
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.numpy_helper

PASSED = "every output is within its tolerance"
START_SECONDS = 120


def check_in_a_child(script: str, seconds: float) -> None:
    """In a process of its own, so that a crash or a hang fails the test and nothing else."""
    path = map(os.path.abspath, [*sys.path, "."])  # The backend's module may be right here.
    child = subprocess.run(
        [sys.executable, script],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(path)},
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        timeout=seconds + START_SECONDS,
    )
    if child.returncode or PASSED not in child.stdout:
        ending = "signal" if child.returncode < 0 else "status"
        raise AssertionError(f"ended with {ending} {abs(child.returncode)}\n{child.stderr[-4000:]}")


def check_folder(
    folder: Path, run: Callable[..., Any], messages: Mapping[str, list[str]], seconds: float
) -> None:
    feeds = dict(read_files(folder / "test_data_set_0", "input", messages["input"]))
    expected = read_files(folder / "test_data_set_0", "output", messages["output"])
    model = onnx.load(folder / "model.onnx")
    faulthandler.dump_traceback_later(seconds, exit=True)
    actual = run(model, feeds)
    faulthandler.cancel_dump_traceback_later()
    assert len(actual) == len(expected), f"{len(actual)} outputs, expected {len(expected)}"
    with np.load(folder / "tolerances.npz") as tolerances:
        for index, (_, value) in enumerate(expected):
            for key, ours, theirs in side_by_side(
                f"output_{index}", value, actual[index], tolerances
            ):
                check_tensor(key, ours, theirs, tolerances)
    print(PASSED)


def read_files(folder: Path, prefix: str, messages: list[str]) -> list[tuple[str, Any]]:
    protos = (
        getattr(onnx, message).FromString((folder / f"{prefix}_{index}.pb").read_bytes())
        for index, message in enumerate(messages)
    )
    return [(proto.name, value_in(proto)) for proto in protos]


def value_in(proto: Any) -> Any:
    if isinstance(proto, onnx.TensorProto):
        return onnx.numpy_helper.to_array(proto).copy()
    if isinstance(proto, onnx.MapProto):
        keys = [key.decode() for key in proto.string_keys] or proto.keys
        return dict(zip(keys, value_in(proto.values), strict=True))
    held = [value for field, value in proto.ListFields() if "_value" in field.name]
    if isinstance(proto, onnx.SequenceProto):
        return [value_in(item) for items in held for item in items]
    return value_in(held[0]) if held else None


def side_by_side(key: str, expected: Any, actual: Any, tolerances: Any) -> Iterator[Any]:
    if isinstance(expected, list):
        assert isinstance(actual, list | tuple), f"{key} is not a sequence"
        same = len(actual) == len(expected) or f"{key.partition('[')[0]}.any_shape" in tolerances
        assert same, f"{key} has {len(actual)} items, expected {len(expected)}"
        for index, pair in enumerate(zip(expected, actual, strict=False)):
            yield from side_by_side(f"{key}[{index}]", *pair, tolerances)
    elif isinstance(expected, dict):
        assert isinstance(actual, dict) and actual.keys() == expected.keys(), f"{key}: wrong keys"
        ours, theirs = ([x[k] for k in sorted(expected, key=str)] for x in (expected, actual))
        yield f"{key}{{}}", np.array(ours), np.array(theirs, np.array(ours).dtype)
    elif expected is None or actual is None:
        assert expected is actual, f"{key} is {actual}, expected {expected}"
    else:
        yield key, expected, np.asarray(actual)


def check_tensor(key: str, expected: Any, actual: Any, tolerances: Any) -> None:
    assert actual.dtype == expected.dtype, f"{key} is {actual.dtype}, expected {expected.dtype}"
    if actual.shape != expected.shape or key not in tolerances:
        free = f"{key.partition('[')[0]}.any_shape" in tolerances
        assert free, f"{key} has shape {actual.shape}, expected {expected.shape}"
        return
    allowed = tolerances[key]  # infinite where the specification leaves the element open
    with np.errstate(all="ignore"):
        wrong = distance_between(expected, actual) > allowed
        if f"{key}.signed_zeros" in tolerances:
            signs = [np.signbit(x.astype(np.float64)) for x in (expected, actual)]
            wrong |= (expected == 0) & (signs[0] != signs[1]) & (allowed == 0)
    if wrong.any():
        at = tuple(np.argwhere(wrong)[0].tolist())
        raise AssertionError(
            f"{wrong.sum()} of {wrong.size} elements of {key} are wrong. At {list(at)}: expected "
            f"{expected[at]!s}, actual {actual[at]!s}, allowed distance {allowed[at]:.3g}"
        )
    if f"{key}.weights" in tolerances:
        check_together(key, expected, actual, tolerances)


def check_together(key: str, expected: Any, actual: Any, tolerances: Any) -> None:
    """For an error that no single element shows: a gain, a bias, or too much in many elements."""
    weights, most = tolerances[f"{key}.weights"], tolerances[f"{key}.most"]
    used = weights != 0
    with np.errstate(all="ignore"):
        if f"{key}.limits" in tolerances:  # One element counts as at most 3 times its limit.
            ratios = np.nan_to_num(distance_between(expected, actual) / tolerances[f"{key}.limits"])
            found = np.sqrt(np.mean(np.minimum(ratios[used], 3) ** 2))
        else:
            error = actual.astype(np.float64) - expected.astype(np.float64)
            found = abs(np.sum((error * weights)[used & np.isfinite(error)]))
    assert found <= most, (
        f"{used.sum()} elements of {key} are together {found / most:.3g} times too far off"
    )


def distance_between(a: Any, b: Any) -> Any:
    if a.dtype == object:
        return np.where(a == b, 0.0, np.inf)
    if a.dtype.kind == "c":
        return np.maximum(distance_between(a.real, b.real), distance_between(a.imag, b.imag))
    if a.dtype.kind in "iu":  # float64 cannot tell large integers apart
        return np.asarray(abs(a.astype(object) - b.astype(object)), np.float64)
    a, b = a.astype(np.float64), b.astype(np.float64)
    same = (a == b) | (np.isnan(a) & np.isnan(b))
    return np.where(same, 0.0, np.where(np.isnan(a - b), np.inf, abs(a - b)))
