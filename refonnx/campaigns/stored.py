"""Stored JSON as the records that it was made from, checked against their annotations."""

import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import MISSING, fields, is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from refonnx.errors import RefOnnxError

_JSON_NAMES = {str: "text", int: "a whole number", float: "a number", bool: "true or false"}
_JSON_NAMES[NoneType] = "null"
_hints = cache(get_type_hints)


def build(kind: Any, plain: Any, where: str) -> Any:
    """Plain JSON as the annotated type `kind`. Fields that a later release added are ignored."""
    origin, parts = get_origin(kind), get_args(kind)
    if kind is Any or (origin is Literal and plain in parts):
        return plain
    _require(origin is not Literal, where, f"one of {list(parts)}")
    if origin in (UnionType, Union):
        for other in parts[1:]:
            with suppress(RefOnnxError):
                return build(other, plain, where)
        return build(parts[0], plain, where)
    if origin in (list, tuple):
        _require(isinstance(plain, list | tuple), where, "a list")
        return origin(build(parts[0], item, f"{where}[{i}]") for i, item in enumerate(plain))
    if origin is dict:
        _require(isinstance(plain, Mapping), where, "an object")
        return {key: build(parts[1], item, f"{where}.{key}") for key, item in plain.items()}
    if isinstance(kind, type) and is_dataclass(kind):
        return _build_record(kind, plain, where)
    _require(isinstance(plain, int | float if kind is float else kind), where, _JSON_NAMES[kind])
    if kind is float and isinstance(plain, int):
        _require(abs(plain) <= sys.float_info.max, where, "a number that a float can hold")
    _require(kind is bool or not isinstance(plain, bool), where, _JSON_NAMES[kind])
    return plain


def _build_record(kind: Any, plain: Any, where: str) -> Any:
    _require(isinstance(plain, Mapping), where, "an object")
    given = {}
    for field in fields(kind):
        name = field.name
        if name in plain:
            given[name] = build(_hints(kind)[name], plain[name], f"{where}.{name}")
        elif field.default is MISSING and field.default_factory is MISSING:
            raise RefOnnxError(f"{where} lacks {name!r}")
    try:
        return kind(**given)
    except ValueError as error:
        raise RefOnnxError(f"{where} {error}") from error


def _require(holds: bool, where: str, what: str) -> None:
    if not holds:
        raise RefOnnxError(f"{where} must be {what}")
