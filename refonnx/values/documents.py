"""JSON files, and the format and version that each of our own carries."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from refonnx.errors import RefOnnxError
from refonnx.values.files import impostor, read_file
from refonnx.values.text import decode_text


def read_json(path: Path, error: type[RefOnnxError] = RefOnnxError) -> Any:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(entries := dict(pairs)) < len(pairs):
            raise ValueError("an object has the same key twice")
        return entries

    def finite(text: str) -> float:
        if math.isinf(number := float(text)):
            raise ValueError(f"{text} is too large for any type")
        return number

    data = read_file(path, error)
    try:
        text = decode_text(data)
        if not text.strip():
            raise error(f"{path} is empty")
        return json.loads(text, object_pairs_hook=unique, parse_float=finite)
    except UnicodeDecodeError as failure:
        raise error(f"{path} is not UTF-8 or UTF-16 text: {failure}") from failure
    except (ValueError, RecursionError) as failure:
        cause = f"it is {kind}" if (kind := impostor(data)) else failure
        raise error(f"{path} is not valid JSON: {cause}") from failure


@dataclass(frozen=True, slots=True)
class DocumentFormat:
    name: str
    version: int  # the one that is written, and the newest that is read

    def stamp(self, fields: dict[str, Any]) -> dict[str, Any]:
        return {"format": self.name, "version": self.version, **fields}

    def read(self, path: Path, *, required: bool = True) -> dict[str, Any]:
        """Unless it is required, a missing file or some other tool's is an empty document."""
        document = read_json(path) if required or path.exists() else None
        if not isinstance(document, dict) or document.get("format") != self.name:
            if not required:
                return {}
            raise RefOnnxError(
                f'{path} is not a {self.name} file: it lacks "format": "{self.name}"'
            )
        if type(version := document.get("version")) is not int or not 1 <= version <= self.version:
            advice = ": upgrade refonnx" if type(version) is int and version > self.version else ""
            raise RefOnnxError(
                f"{path} has format version {version!r}, "
                f"and this refonnx reads up to {self.version}{advice}"
            )
        return document
