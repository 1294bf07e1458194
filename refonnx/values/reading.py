"""Values from a file or a folder, under the names that a model gives them."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from refonnx.errors import FeedError
from refonnx.values import formats
from refonnx.values.datasets import read_data_set, read_proto
from refonnx.values.documents import read_json
from refonnx.values.dtypes import Value, is_numpy_type
from refonnx.values.formats import UNNAMED, RawFile
from refonnx.values.plain import from_plain
from refonnx.values.text import suggestion
from refonnx.values.types import ValueInfo, ValueType

_ONE_VALUE = (".npy", ".bin", ".raw", ".pb")
_ARCHIVES = (".npz", ".safetensors")
_KINDS = "a .npy, .npz, .safetensors, .bin, .raw, .pb or .json file"
# What a name may become as a file's, from the closest spelling to the loosest.
_SPELLINGS: tuple[Callable[[str], str], ...] = (
    unquote,
    lambda name: re.sub(r"[/:\\]", "_", name),
    lambda name: re.sub(r"\W", "_", name),
    lambda name: re.sub(r"[\W_]+", "_", name).strip("_"),
)


class ValueReader:
    """For the inputs or the outputs of one model. A raw file comes back as a `RawFile`.

    The first `required` of `infos` need a value. `others` are the rest of the model's values,
    which a file may hold too. A file that is given alone may be named after those in `inner`.
    """

    def __init__(
        self,
        role: str,
        infos: Sequence[ValueInfo],
        required: int,
        others: Iterable[ValueInfo] = (),
        inner: Iterable[str] = (),
    ) -> None:
        self.role, self._infos, self._required = role, infos, required
        self.known = {info.name: info for info in (*others, *infos)}
        self._file_names = {*inner, *(info.name for info in infos)}

    def read(self, path: Path, target: ValueInfo | None = None) -> dict[str, Value]:
        """With `target`, a file holds that value, whatever it calls it."""
        file, _, runner = str(path).rpartition("#")
        if not path.exists() and file.lower().endswith(".json"):
            return self._read_file(Path(file), target, runner)
        return self._read_folder(path) if path.is_dir() else self._read_file(path, target)

    def _read_folder(self, folder: Path) -> dict[str, Value]:
        if (folder / "test_data_set_0").is_dir():
            folder /= "test_data_set_0"
        values = read_data_set(folder, self.role, self._infos)
        is_official, unread = bool(values), {}
        for path in sorted(folder.rglob("*")):
            if path.is_dir() or re.fullmatch(r"(in|out)put_\d+\.pb", path.name):
                continue
            # A name's slashes may have become folders.
            relative, suffix = path.relative_to(folder), path.suffix.lower()
            stem = relative.with_suffix("").as_posix()
            name = self._find(stem, path)
            if name is None and any(x[0] == "." for x in relative.parts):
                continue
            if name is not None and suffix in (*_ONE_VALUE, ".json"):
                add_values(values, self._read_file(path, self.known[name]), self.role, path)
            elif suffix in _ARCHIVES or (suffix == ".json" and self._holds_values(path)):
                add_values(values, self._read_file(path, None), self.role, path)
            elif suffix in _ONE_VALUE and not is_official:
                raise self._unknown(stem, path)
            elif name := self._find(relative.as_posix(), path) or name:
                unread[name] = path
        # To pass over a value would let a dump match without it.
        for name, path in unread.items():
            if name in self._file_names and name not in values:
                raise FeedError(f"{path} is named after {name!r}, but is not {_KINDS}")
        if self._infos and not values:
            raise FeedError(
                f"{folder} holds no {self.role}_N.pb files, and none that is named after a value"
            )
        return values

    def _holds_values(self, path: Path) -> bool:
        """Other JSON files in a folder are notes."""
        document = read_json(path, FeedError)
        keys = document if isinstance(document, dict) else ()
        return formats.is_polygraphys(document) or any(self._find(key, path) for key in keys)

    def _read_file(self, path: Path, target: ValueInfo | None, runner: str = "") -> dict[str, Any]:
        if not path.exists():
            raise FeedError(f"cannot read {path}: there is no such file")
        stem = None if target else self._find(path.stem, path)
        likely = self.known[stem] if stem in self._file_names else target
        likely = likely or (self._infos[0] if self._required == 1 else None)
        values = _contents(path, likely.declared if likely else ValueType(), bool(target), runner)
        if target and len(values) != 1:
            values = {key: x for key, x in values.items() if self._find(key, path) == target.name}
            if not values:
                raise FeedError(f"{path} holds several values, and none is named {target.name!r}")
        if len(values) == 1 and (target or self._is_anonymous(path, min(values))):
            if likely is None:
                raise FeedError(
                    f"which {self.role} is in {path}? Write NAME={path}, with one of "
                    f"{[info.name for info in self._infos]}{suggestion(path.stem, self.known)}"
                )
            values = {likely.name: next(iter(values.values()))}
        named: dict[str, Value] = {}
        for key, value in values.items():
            if (name := self._find(key, path)) is None:
                raise self._unknown(key, path)
            add_values(named, {name: _restored(path, value, self.known[name])}, self.role, path)
        return named

    def _is_anonymous(self, path: Path, key: str) -> bool:
        return key not in self.known and (key in (UNNAMED, "arr_0") or path.suffix.lower() == ".pb")

    @cached_property
    def _spelt(self) -> list[dict[str, list[str]]]:
        tables: list[dict[str, list[str]]] = [defaultdict(list) for _ in _SPELLINGS]
        for table, spell in zip(tables, _SPELLINGS, strict=True):
            for name in self.known:
                table[spell(name)].append(name)
        return tables

    def _find(self, key: str, path: Path) -> str | None:
        if key in self.known:
            return key
        for table, spell in zip(self._spelt, _SPELLINGS, strict=True):
            if len(names := table.get(spell(key) or key, [])) > 1:
                raise FeedError(
                    f"{key!r} in {path} is ambiguous: it could be {names[0]!r} or {names[1]!r}\n"
                    "  write NAME=PATH, or save an .npz file with the exact names"
                )
            if names and key:
                return names[0]
        return None

    def _unknown(self, key: str, path: Path) -> FeedError:
        near = suggestion(_SPELLINGS[-1](key), self.known, _SPELLINGS[-1])
        return FeedError(f"unknown {self.role} {key!r}{near}\n  in {path}")


def add_values(values: dict[str, Value], more: Mapping[str, Value], role: str, path: Path) -> None:
    for name, value in more.items():
        if name in values:
            raise FeedError(f"{role} {name!r} is given twice, the second time in {path}")
        values[name] = value


def _contents(path: Path, declared: ValueType, is_named: bool, runner: str) -> dict[str, Any]:
    match path.suffix.lower():
        case ".npy" | ".npz":
            return formats.read_numpy(path)
        case ".safetensors":
            return formats.read_safetensors(path)
        case ".bin" | ".raw":
            return {UNNAMED: RawFile(path)}
        case ".pb":
            return dict([read_proto(path, declared)])
        case ".json":
            document = read_json(path, FeedError)
            if formats.is_polygraphys(document):
                return formats.from_polygraphy(path, document, runner)
            whole = not isinstance(document, dict) or (is_named and declared.kind == "map")
            return {UNNAMED: document} if whole else document
    raise FeedError(f"{path} is not {_KINDS}, or a folder")


def _restored(path: Path, value: Any, info: ValueInfo) -> Value:
    """JSON spells some floats as text, and numpy saves bfloat16 and its like as raw bytes."""
    if not isinstance(value, np.ndarray):
        try:
            return from_plain(value, info.declared) if path.suffix.lower() == ".json" else value
        except RecursionError:
            raise FeedError(f"{path} is nested more deeply than any value can be") from None
    dtype = info.declared.dtype
    is_narrow = dtype is not None and not is_numpy_type(dtype) and dtype.itemsize == value.itemsize
    return value.view(dtype) if is_narrow and value.dtype.type is np.void else value
