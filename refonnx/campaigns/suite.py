"""Cases with stored expectations: the official backend suite, and folders in its layout."""

import math
import os
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import ModelProto, TensorProto

from refonnx.differential.elements import as_tensor
from refonnx.differential.output import reproducer
from refonnx.differential.settings import Settings
from refonnx.errors import RefOnnxError
from refonnx.graph.frame import opsets_by_domain
from refonnx.graph.walk import initializer_names, nodes_of, operator_of
from refonnx.runtime.load import self_contained
from refonnx.values.datasets import decode_value, read_data_set, read_proto
from refonnx.values.documents import read_json
from refonnx.values.dtypes import Value
from refonnx.values.types import ValueType, decode_value_info

RTOL, ATOL = 1e-3, 1e-7  # the official runner's, for a folder that states none
_DATA = Path(onnx.__file__).parent / "backend" / "test" / "data"
_EXPANDED = re.compile(r"_expanded(_ver\d+)?$")


@dataclass(frozen=True, slots=True)
class Content:
    model: ModelProto
    data_sets: list[tuple[dict[str, Value], list[Value]]]  # feeds, and the expected outputs
    rtol: float = RTOL
    atol: float = ATOL
    settings: Settings | None = None  # of a saved reproducer, which the oracle alone judges


@dataclass(frozen=True, slots=True)
class SuiteCase:
    name: str
    operators: tuple[str, ...]
    opset: int  # of the default domain
    load: Callable[[], Content]  # again for each run, so that large folders do not fill memory
    folder: Path | None = None  # if it is the user's
    expands: str | None = None  # the operator whose function body this graph is
    is_network: bool = False


def _case(name: str, load: Callable[[], Content], **facts: Any) -> SuiteCase:
    model = load().model
    operators = tuple(sorted(set(map(operator_of, nodes_of(model)))))
    default = opsets_by_domain(model.opset_import).get("")
    return SuiteCase(name, operators, default.version if default else 0, load, **facts)


def _with_expansions(cases: list[SuiteCase]) -> list[SuiteCase]:
    """Nothing in an expanded graph says what it was, so its plain twin has to."""
    by_name = {case.name: case for case in cases}

    def marked(case: SuiteCase) -> SuiteCase:
        if not _EXPANDED.search(case.name):
            return case
        twin = by_name.get(_EXPANDED.sub("", case.name))
        operators = [x for x in twin.operators if x != "Constant"] if twin else []
        return replace(case, expands=operators[0] if len(operators) == 1 else "(unknown)")

    return sorted(map(marked, cases), key=lambda case: case.name)


@cache
def official_cases() -> list[SuiteCase]:
    """Of the installed onnx. Newer releases compute the node cases, which takes seconds."""
    cases = [
        _case(folder.name, partial(read_folder, folder))
        for kind in sorted(_DATA.iterdir())
        for folder in _case_folders(kind)
    ]
    if not (_DATA / "node").is_dir():
        cases += [_case(made.name, partial(_generated, made)) for made in _node_cases()]
    for path in _DATA.glob("light/light_*.onnx"):
        name = path.stem.replace("light_", "test_", 1)
        cases.append(_case(name, partial(_network, path), is_network=True))
    return _with_expansions(list({case.name: case for case in cases}.values()))


def _node_cases() -> list[Any]:
    from onnx.backend.test.loader import load_model_tests

    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")  # from the code that makes the cases
        return load_model_tests(kind="node")


def _generated(made: Any) -> Content:
    names = [value.name for value in made.model.graph.input]
    data_sets = [
        (dict(zip(names, map(_as_value, inputs), strict=False)), list(map(_as_value, outputs)))
        for inputs, outputs in made.data_sets
    ]
    return Content(made.model, data_sets, made.rtol, made.atol)


def _as_value(given: Any) -> Value:
    if isinstance(given, TensorProto):
        return decode_value(given)
    if isinstance(given, list):
        return list(map(_as_value, given))
    return given if given is None or isinstance(given, dict) else as_tensor(given)


def _network(path: Path) -> Content:
    """Its weights are constants, and the official runner feeds it a ramp from 0 to 1."""
    model, feeds = self_contained(path), {}
    constants = initializer_names(model.graph)
    for value in (value for value in model.graph.input if value.name not in constants):
        shape = [dim.dim_value or 1 for dim in value.type.tensor_type.shape.dim]
        ramp = np.arange(math.prod(shape)) / math.prod(shape)
        feeds[value.name] = ramp.reshape(shape).astype(np.float32)
    expected = read_proto(path.with_name(f"{path.stem}_output_0.pb"), ValueType())[1]
    stated = _tolerances(_DATA / "real" / path.stem.replace("light_", "test_", 1))
    return Content(model, [(feeds, [expected])], *stated)


def folder_cases(roots: Sequence[Path]) -> list[SuiteCase]:
    """Each is read once here, so that a bad one is reported before any work is done."""
    found: dict[Path, tuple[str, Path]] = {}
    for root in roots:
        if not root.is_dir():
            cause = "it is not a folder" if root.exists() else "there is no such folder"
            raise RefOnnxError(f"cannot read cases from {root}: {cause}")
        if not (folders := list(_case_folders(root))):
            raise RefOnnxError(f"{root} holds no cases: no folder in it has a model.onnx")
        for folder in folders:
            name = root.resolve().name if folder == root else folder.relative_to(root).as_posix()
            found.setdefault(folder.resolve(), (name, folder))
    uses, cases = Counter(name for name, _ in found.values()), []
    for name, folder in found.values():
        unique = name if uses[name] == 1 else folder.as_posix()
        try:
            cases.append(_case(unique, partial(read_folder, folder), folder=folder))
        except RefOnnxError as error:
            raise type(error)(f"cannot read the case {folder}: {error}") from error
    return _with_expansions(cases)


def _case_folders(root: Path) -> Iterator[Path]:
    visited = set()
    for folder, inner, files in os.walk(root, followlinks=True):
        real = os.path.realpath(folder)
        is_case = "model.onnx" in files
        if is_case and real not in visited:
            yield Path(folder)
        # A hidden folder may be a reproducer that is still being written.
        inner[:] = () if is_case or real in visited else sorted(x for x in inner if x[0] != ".")
        visited.add(real)


def read_folder(folder: Path) -> Content:
    if (folder / "tolerances.npz").exists() and (folder / "report.json").exists():
        saved = reproducer.load(folder)
        content = Content(
            saved.model,
            [(feeds, []) for feeds in saved.data_sets.values()],
            settings=saved.settings,
        )
    else:
        model = self_contained(folder / "model.onnx")
        sets = [path for path in sorted(folder.glob("test_data_set*")) if path.is_dir()]
        content = Content(model, [_data_set(path, model) for path in sets], *_tolerances(folder))
    if not content.data_sets:
        raise RefOnnxError("it has no test_data_set_N folder")
    return content


def _data_set(folder: Path, model: ModelProto) -> tuple[dict[str, Value], list[Value]]:
    inputs, outputs = (
        [decode_value_info(value, lambda *_: None) for value in values]
        for values in (model.graph.input, model.graph.output)
    )
    constants = initializer_names(model.graph)
    # Files go by position, and there is usually none for an input that has a default.
    if len(list(folder.glob("input_*.pb"))) < len(inputs):
        inputs.sort(key=lambda info: info.name in constants)
    feeds = read_data_set(folder, "input", inputs)
    expected = read_data_set(folder, "output", outputs)
    required = [x for x in inputs if x.name not in constants and x.declared.kind != "optional"]
    for what, infos, values in (("input", required, feeds), ("output", outputs, expected)):
        if missing := [info.name for info in infos if info.name not in values]:
            raise RefOnnxError(f"{folder.name} has no file for {what} {missing[0]!r}")
    return feeds, [expected[info.name] for info in outputs]


def _tolerances(folder: Path) -> tuple[float, float]:
    if not (path := folder / "data.json").exists():
        return RTOL, ATOL
    stated = read_json(path)
    try:
        rtol, atol = float(stated.get("rtol", RTOL)), float(stated.get("atol", ATOL))
    except (ValueError, TypeError, AttributeError) as error:
        raise RefOnnxError(f"{path} must be a JSON object of numbers: {error}") from error
    if not (0 <= rtol < math.inf and 0 <= atol < math.inf):
        raise RefOnnxError(f"{path}: rtol and atol must be finite, and not negative")
    return rtol, atol
