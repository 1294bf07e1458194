"""A reproducer as bytes, which can go to another process or machine."""

import json
import tempfile
from pathlib import Path
from typing import TypeAlias

from onnx import ModelProto

from refonnx.differential.comparison import Comparison
from refonnx.differential.output import reproducer
from refonnx.differential.output.explain import FORMAT
from refonnx.values.datasets import encode_value
from refonnx.values.dtypes import Value
from refonnx.values.types import decode_value_info

Files: TypeAlias = dict[str, bytes]  # by relative path


def read_files(folder: Path) -> Files:
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def write_files(folder: Path, files: Files) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content)


def packed(report: Comparison) -> Files:
    with tempfile.TemporaryDirectory(prefix="refonnx-") as scratch:
        return read_files(reproducer.save(report, Path(scratch, "case")))


def packed_bare(report: Comparison) -> Files:
    """Just enough to run the case again, for when the whole reproducer cannot be made."""
    document = FORMAT.stamp({"verdict": str(report.verdict), "backend_spec": report.backend})
    files = {
        "model.onnx": report.model.SerializeToString(),
        "report.json": json.dumps(document).encode(),
    }
    fed = [decode_value_info(x) for x in report.model.graph.input if x.name in report.feeds]
    for index, info in enumerate(fed):
        proto = encode_value(report.feeds[info.name], info.declared, info.name)
        files[f"test_data_set_0/input_{index}.pb"] = proto.SerializeToString()
    return files


def unpacked(files: Files) -> tuple[ModelProto, dict[str, Value]]:
    with tempfile.TemporaryDirectory(prefix="refonnx-") as scratch:
        write_files(Path(scratch), files)
        case = reproducer.load(Path(scratch))
    return case.model, next(iter(case.data_sets.values()), {})
