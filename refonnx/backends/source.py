"""A backend as Python that runs without refonnx, cut from the code that refonnx itself runs."""

import ast
import importlib.util
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

_PACKAGE = "refonnx."


def standalone_source(path: str, options: Mapping[str, Any], *, inline: bool) -> str | None:
    """Defines `run(model, feeds)`, by copying the adapter at `path` or by importing `path`."""
    try:
        ast.literal_eval(repr(dict(options)))
    except (ValueError, SyntaxError):
        return None
    imports: list[str] = []
    blocks: list[str] = []
    if inline:
        _copy(path.partition(":")[0], {"run"}, imports, blocks)
        if options:
            imports.append("import functools")
            blocks.append(f"run = functools.partial(run, **{dict(options)!r})")
    else:
        _copy("refonnx.backends.portable", {"import_object", "call_backend"}, imports, blocks)
        arguments = f", **{dict(options)!r}" if options else ""
        call = f"call_backend(import_object({path!r}), model, feeds{arguments})"
        blocks.append(f"def run(model, feeds):\n    return {call}")
    return _joined(imports, blocks)


def with_copies(code: str, wanted: Mapping[str, Collection[str]]) -> str:
    """`code`, after the definitions that it takes from each of refonnx's modules."""
    imports: list[str] = []
    blocks: list[str] = []
    for module, names in wanted.items():
        _copy(module, names, imports, blocks)
    return _joined(imports, [*blocks, code.strip()])


def _joined(imports: list[str], blocks: list[str]) -> str:
    return "\n\n\n".join(["\n".join(dict.fromkeys(imports)), *dict.fromkeys(blocks)]) + "\n"


def _copy(module: str, wanted: Collection[str], imports: list[str], blocks: list[str]) -> None:
    """Adds the wanted definitions of a module, all that they use, and its bare statements."""
    spec = importlib.util.find_spec(module)
    assert spec is not None and spec.origin is not None
    text = Path(spec.origin).read_text(encoding="utf-8")
    statements = ast.parse(text).body[1:]  # without the docstring
    used = _used_names(statements, wanted)
    # A switch such as "telemetry off" must stay ahead of the imports that follow it.
    last_import = max(s.lineno for s in statements if isinstance(s, ast.Import | ast.ImportFrom))
    borrowed = []
    own = []
    for statement in statements:
        defined = _defined_names(statement)
        if defined and not defined & used:
            continue
        if isinstance(statement, ast.ImportFrom) and str(statement.module).startswith(_PACKAGE):
            borrowed.append((str(statement.module), defined & used))
        elif statement.lineno <= last_import:
            imports.append(ast.unparse(statement))
        else:
            own.append(str(ast.get_source_segment(text, statement)))
    for other, names in borrowed:
        _copy(other, names, imports, blocks)
    blocks.extend(own)


def _used_names(statements: list[ast.stmt], wanted: Collection[str]) -> set[str]:
    used = set(wanted)
    while True:
        kept = [s for s in statements if not _defined_names(s) or _defined_names(s) & used]
        found = {node.id for s in kept for node in ast.walk(s) if isinstance(node, ast.Name)}
        if found <= used:
            return used
        used |= found


def _defined_names(statement: ast.stmt) -> set[str]:
    match statement:
        case (
            ast.FunctionDef(name=name)
            | ast.Assign(targets=[ast.Name(id=name)])
            | ast.AnnAssign(target=ast.Name(id=name))
        ):
            return {name}
        case ast.Import(names=aliases) | ast.ImportFrom(names=aliases):
            return {alias.asname or alias.name.partition(".")[0] for alias in aliases}
    return set()
