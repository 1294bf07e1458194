"""The string that names a backend and its options: `onnxruntime[optimization=none]`."""

import json
import re
from collections.abc import Mapping
from typing import Any

from refonnx.errors import RefOnnxError

PASS = "pass:"  # before the `module:function` of an optimiser. No module has this name.

_SPEC = re.compile(r"([^\[\]]+)(?:\[(.*)\])?", re.DOTALL)
_KEY = re.compile(r"\s*(\w+)\s*=\s*")
_END = re.compile(r"\s*(,|\Z)")
# With these, onnxruntime loads libraries or writes files that the spec chooses.
_UNTRUSTED_OPTIONS = frozenset({"libraries", "provider_options", "session"})
_PLAIN = re.compile(r"[\w./:+-]+")


def parse_spec(spec: str) -> tuple[str, dict[str, Any]]:
    """The backend and its options. A value is JSON if it reads as JSON, and otherwise text."""
    malformed = RefOnnxError(f"cannot read the backend {spec!r}: write NAME[option=value,...]")
    if not (whole := _SPEC.fullmatch(spec.strip())):
        raise malformed
    options, rest = {}, whole[2] or ""
    while rest.strip():
        if not (key := _KEY.match(rest)):
            raise malformed
        options[key[1]], rest = _take_value(rest[key.end() :])
    return whole[1].strip(), options


def names_code(spec: str) -> bool:
    """Whether it is a `module:attribute`, or has an option that may name a library or a file."""
    target, options = parse_spec(spec)
    return ":" in target or not _UNTRUSTED_OPTIONS.isdisjoint(options)


def flag_for(spec: str) -> tuple[str, str]:
    """How a command line names it."""
    return ("--pass", spec.removeprefix(PASS)) if spec.startswith(PASS) else ("--backend", spec)


def _take_value(text: str) -> tuple[Any, str]:
    try:
        value, length = json.JSONDecoder().raw_decode(text)
        if end := _END.match(text, length):
            return value, text[end.end() :]
    except (ValueError, RecursionError):
        pass
    word, _, rest = text.partition(",")
    word = word.strip()
    # Left as text, "False" would be true.
    return {"True": True, "False": False, "None": None}.get(word, word), rest


def format_spec(target: str, options: Mapping[str, Any]) -> str:
    written = ",".join(f"{key}={_format_value(key, options[key])}" for key in sorted(options))
    return f"{target}[{written}]" if options else target


def _format_value(key: str, value: Any) -> str:
    if isinstance(value, str) and _PLAIN.fullmatch(value) and _take_value(value)[0] == value:
        return value
    try:
        return json.dumps(value, separators=(",", ":"))
    except (TypeError, ValueError) as error:
        raise RefOnnxError(
            f"option {key!r} must be text, a number or other JSON, not {type(value).__name__}"
        ) from error
