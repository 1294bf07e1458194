"""Reading the files that people point us at, and saying what one is when it is something else."""

import re
import stat
from pathlib import Path

from refonnx.errors import RefOnnxError

_SIGNATURES = (
    (rb"version https://git-lfs", "a Git LFS pointer (`git lfs pull` fetches the real file)"),
    (rb"(?i)(<!doctype html|<html|<head|<body|<\?xml|<!--)", "an HTML or XML page"),
    (rb"PK\x03\x04", "a zip archive, such as a PyTorch checkpoint"),
    (rb"\x1f\x8b\x08", "a gzip archive"),
    (rb"\x80[\x02-\x05]", "a Python pickle"),
    (rb"\x93NUMPY", "a numpy array"),
    (rb"(?s)....ORTM", "a model in onnxruntime's own .ort format"),
    (rb"(?s)....TFL3", "a TensorFlow Lite model"),
    (rb'(?s)....\0\0\0\0\{"', "a safetensors file"),
)


def require_file(path: Path, error: type[RefOnnxError]) -> int:
    """The size of a regular file. Opening a pipe or a device could block for ever."""
    try:
        status = path.stat()
    except FileNotFoundError:
        cause = "it is a broken link" if path.is_symlink() else "No such file"
        raise error(f"cannot read {path}: {cause}") from None
    except (OSError, ValueError) as cause:
        raise error(f"cannot read {path}: {getattr(cause, 'strerror', cause)}") from cause
    if not stat.S_ISREG(status.st_mode):
        kind = "a folder (directory)" if stat.S_ISDIR(status.st_mode) else "a pipe or a device"
        raise error(f"cannot read {path}: it is {kind}, not a file")
    return status.st_size


def read_file(path: Path, error: type[RefOnnxError], most: int | None = None) -> bytes:
    require_file(path, error)
    try:
        with path.open("rb") as file:
            return file.read(most)
    except OSError as cause:
        raise error(f"cannot read {path}: {cause.strerror}") from cause


def impostor(data: bytes) -> str | None:
    """What a file is, if it is one of the things that people get when they wanted another."""
    start = data[:256]
    text = start.removeprefix(b"\xef\xbb\xbf").lstrip()
    for signature, kind in _SIGNATURES:
        if re.match(signature, start) or re.match(signature, text):
            return kind
    return None


def is_lfs_pointer(data: bytes) -> bool:
    return data.startswith(_SIGNATURES[0][0])
