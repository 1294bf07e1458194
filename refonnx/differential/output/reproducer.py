"""A failure as a folder: for an upstream bug report, and to be replayed."""

import copy
import hashlib
import inspect
import json
import platform
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import ModelProto

from refonnx.backends.spec import flag_for, names_code
from refonnx.differential.comparison import Comparison, Verdict, evidence_of
from refonnx.differential.elements import as_tensor
from refonnx.differential.examiner import Subject
from refonnx.differential.judge import tolerances
from refonnx.differential.optimizer import blaming
from refonnx.differential.oracle_run import run_oracle
from refonnx.differential.output import standalone
from refonnx.differential.output.explain import FORMAT, as_document, as_text
from refonnx.differential.output.printing import model_text
from refonnx.differential.overflow import lenient_run
from refonnx.differential.settings import Settings, settings_from
from refonnx.errors import LimitError, RefOnnxError
from refonnx.graph.walk import external_tensors
from refonnx.runtime.load import fill_in, fits_in_a_message, self_contained
from refonnx.runtime.session import Session
from refonnx.runtime.stored import feedable
from refonnx.runtime.violations import without_model_warnings
from refonnx.values.datasets import encode_value, read_data_set, read_proto, write_data_set
from refonnx.values.dtypes import DTYPES_BY_NAME, STRING, Value
from refonnx.values.saving import new_folder
from refonnx.values.types import ValueInfo, ValueType
from refonnx.version import __version__

ACTUAL = "actual_outputs"
DEFAULT_BACKEND = "onnxruntime"
DEFAULT_SECONDS = 60
_KINDS: dict[str, Any] = {"SequenceProto": "seq", "MapProto": "map", "OptionalProto": "optional"}

_HEAD = '''"""A backend's failure on model.onnx. Run it with pytest: it passes once that is fixed.

report.txt says what is wrong. The expected outputs are in test_data_set_0, and tolerances.npz
holds how far each of their elements may be off.
"""

'''
_TAIL = """

FOLDER = Path(__file__).resolve().parent
MESSAGES = {messages!r}
SECONDS = {seconds!r}


def test_backend():
    check_in_a_child(__file__, SECONDS)


if __name__ == "__main__":
    check_folder(FOLDER, run, MESSAGES, SECONDS)
"""
_RECORDED = f'''def run(model, feeds):
    """The outputs that were recorded. Record them again, or call the backend here."""
    return [value for _, value in read_files(FOLDER / "{ACTUAL}", "output", MESSAGES["actual"])]
'''
_UNKNOWN = '''def run(model, feeds):
    """The backend was an object that cannot be imported. Call it here, and return a list."""
    raise NotImplementedError("fill in run(model, feeds) at the top of this file")
'''


def save(report: Comparison, folder: Path) -> Path:
    """Write a new or empty folder, whole or not at all."""
    shown = as_text(report)
    # Where only a part showed the fault, the whole model would pass the saved test.
    while (part := evidence_of(report).alone) and not _fails_itself(report):
        report = blaming(part, evidence_of(report).cure)
    if (layers := evidence_of(report).layers) and set(layers.missing) & {*report.expected.keys()}:
        raise RefOnnxError("the dump has neither a wrong layer nor all outputs: nothing replays it")
    if not fits_in_a_message(report.model):
        raise LimitError("a reproducer holds one file of at most 2 GB, and no such part fails")
    examiner, model = evidence_of(report).examiner, report.model
    model = fill_in(copy.deepcopy(model)) if external_tensors(model) else model
    runner = examiner.runner
    seconds = getattr(runner, "timeout", None)
    versions = (runner.versions() if runner else {}) | _own_versions()
    document = as_document(report) | {
        "recorded": not runner,
        "timeout": seconds,
        "versions": versions,
    }
    with new_folder(folder) as scratch, without_model_warnings():
        session = Session(model, limits=examiner.limits)
        oracle = run_oracle(session, report.feeds, examiner.settings.waive)
        subject = Subject(examiner, model, session, report.feeds)
        allowed = tolerances(subject, lenient_run(subject, oracle, report.actual), report.actual)
        np.savez_compressed(scratch / "tolerances.npz", **allowed)  # type: ignore[arg-type]
        (scratch / "model.onnx").write_bytes(model.SerializeToString())
        messages = _write_values(scratch, report, session)
        document["messages"] = messages
        source = (runner.standalone_source() or _UNKNOWN) if runner else _RECORDED
        harness = inspect.getsource(standalone).partition("\n\n")[2]
        tail = _TAIL.format(messages=messages, seconds=float(min(seconds or DEFAULT_SECONDS, 1e6)))
        texts = {
            "model.txt": model_text(model),
            "report.txt": f"{shown}\n",
            "report.json": json.dumps(document, indent=2, allow_nan=False) + "\n",
            "versions.txt": "".join(f"{name} {version}\n" for name, version in versions.items()),
        }
        # pytest cannot collect two files of one name, and findings are kept side by side.
        digest = hashlib.sha256(ascii(texts).encode()).hexdigest()[:8]
        texts[f"test_{report.verdict}_{digest}.py"] = f"{_HEAD}{source}\n\n{harness}{tail}"
        for name, text in texts.items():
            (scratch / name).write_text(text, encoding="utf-8", errors="backslashreplace")
    return folder


def _fails_itself(report: Comparison) -> bool:
    if evidence_of(report).layers or not fits_in_a_message(report.model):
        return False
    return report.verdict != Verdict.MISMATCH or evidence_of(report).discrepancy is not None


def _own_versions() -> dict[str, str]:
    return {
        "refonnx": __version__,
        "onnx": onnx.__version__,
        "numpy": np.__version__,
        "python": platform.python_version(),
        "platform": f"{platform.system()} {platform.machine()}",
    }


def _write_values(folder: Path, report: Comparison, session: Session) -> dict[str, list[str]]:
    """Returns which protobuf message each file holds, since the files do not say."""
    inputs = [info for info in feedable(session) if info.name in report.feeds]
    messages = {
        "input": _write(
            folder / "test_data_set_0", "input", inputs, [report.feeds[x.name] for x in inputs]
        ),
        "output": _write(folder / "test_data_set_0", "output", session.outputs, report.expected),
    }
    if report.actual is not None:
        infos = [*session.outputs, *[ValueInfo("", ValueType())] * len(report.actual)]
        expected = [*report.expected, *[None] * len(report.actual)]
        actual = list(map(_storable, report.actual, expected))
        messages["actual"] = _write(folder / ACTUAL, "output", infos[: len(actual)], actual)
    return messages


def _write(
    folder: Path, prefix: str, infos: Sequence[ValueInfo], values: Sequence[Value]
) -> list[str]:
    folder.mkdir(exist_ok=True)
    write_data_set(folder, prefix, infos, values)
    pairs = zip(infos, values, strict=True)
    return [type(encode_value(value, info.declared)).__name__ for info, value in pairs]


def _storable(value: Value, expected: Value) -> Value:
    """What a backend gave, or a user recorded, in our conventions."""
    if value is None:
        return None
    if isinstance(value, Mapping):
        is_int64 = all(type(key) is int and -(2**63) <= key < 2**63 for key in value)
        return {
            key if is_int64 else _storable(str(key), None).item(): (
                item if type(item) is float else _storable(item, None)
            )
            for key, item in value.items()
        }
    if isinstance(value, list | tuple) and not isinstance(expected, np.ndarray):
        return [_storable(item, None) for item in value]
    tensor = as_tensor(value)
    if tensor.dtype != STRING and tensor.dtype in DTYPES_BY_NAME.values():
        return tensor
    # ONNX lacks the type, or it holds any object. The report says which it was.
    texts = [str(item).encode(errors="backslashreplace").decode() for item in tensor.flat]
    return np.array(texts, STRING).reshape(tensor.shape)


@dataclass(frozen=True, slots=True)
class Reproducer:
    """A folder in the official layout. One that `save` wrote also says how it was run."""

    model: ModelProto
    data_sets: dict[str, dict[str, Value]]  # the feeds, by folder name
    backend: str | None = DEFAULT_BACKEND  # None if it was an object
    settings: Settings = field(default_factory=Settings)
    timeout: float | None = None
    recorded: list[Value] | None = None  # the outputs, if `compare` judged them
    widened: frozenset[str] = frozenset()  # as `Examiner` has it

    def trusted_backend(self) -> str:
        """The stored backend, unless opening it would run code that the folder chose."""
        if self.backend is None:
            raise RefOnnxError("the folder names no backend that can be opened: give --backend")
        if names_code(self.backend):
            flag, code = flag_for(self.backend)
            raise RefOnnxError(
                f"the folder asks to import and run {code!r}: if you trust it, name it with {flag}"
            )
        return self.backend


def _stored_kinds(document: dict[str, Any], role: str) -> list[ValueType] | None:
    """What each file holds, which a declaration may leave open. Older folders do not say."""
    messages = document.get("messages")
    if not (isinstance(messages, dict) and isinstance(messages.get(role), list)):
        return None
    return [ValueType(_KINDS.get(str(message), "tensor")) for message in messages[role]]


def _read_recorded(folder: Path, kinds: list[ValueType] | None, session: Session) -> list[Value]:
    """They may be of another kind or number than the model declares: that can be the failure."""
    if kinds is None:
        return list(read_data_set(folder / ACTUAL, "output", session.outputs).values())
    return [read_proto(folder / ACTUAL / f"output_{i}.pb", kind)[1] for i, kind in enumerate(kinds)]


def load(folder: Path) -> Reproducer:
    document = FORMAT.read(folder / "report.json", required=False)
    if not (folder / "model.onnx").exists():
        raise RefOnnxError(
            f"{folder} is not a test folder: it holds no model.onnx\n"
            "To run every case under a folder, use refonnx conformance."
        )
    model = self_contained(folder / "model.onnx")
    session = Session(model)
    numbered = {
        int(match[1]): path
        for path in folder.iterdir()
        if path.is_dir() and (match := re.fullmatch(r"test_data_set_(\d+)", path.name))
    }
    inputs = feedable(session)
    for at, kind in enumerate((_stored_kinds(document, "input") or [])[: len(inputs)]):
        inputs[at] = ValueInfo(inputs[at].name, kind)
    data_sets = {
        path.name: read_data_set(path, "input", inputs) for _, path in sorted(numbered.items())
    }
    recorded = None
    if document.get("recorded"):
        recorded = _read_recorded(folder, _stored_kinds(document, "actual"), session)
    backend, timeout = document.get("backend_spec", DEFAULT_BACKEND), document.get("timeout")
    try:
        if not (isinstance(backend, str | None) and isinstance(timeout, int | float | None)):
            raise TypeError("backend_spec must be text, and timeout a number")
        settings = settings_from(**document.get("settings", {}))
        widened = frozenset(map(str, document.get("widened", ())))
    except (TypeError, ValueError) as error:
        raise RefOnnxError(f"{folder / 'report.json'} has bad settings: {error}") from error
    return Reproducer(model, data_sets, backend, settings, timeout, recorded, widened)
