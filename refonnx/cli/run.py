"""Run a model, and summarise or save its outputs."""

import argparse
import os
import re
import time
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

import numpy as np

from refonnx.cli import inputs
from refonnx.cli.console import FINE, print_json, print_table, say
from refonnx.cli.files import WRITERS
from refonnx.cli.flags import configure_limits, positive
from refonnx.errors import FeedError
from refonnx.ops.core.registry import qualified_name
from refonnx.runtime.execute import Event
from refonnx.runtime.feeds import accept_feeds
from refonnx.runtime.limits import Limits
from refonnx.runtime.outputs import Outputs
from refonnx.runtime.session import Precision, Session, graph_of, run_with_hook
from refonnx.values.datasets import write_data_set
from refonnx.values.documents import DocumentFormat
from refonnx.values.dtypes import Value, dtype_name, is_float, is_integer
from refonnx.values.plain import to_plain
from refonnx.values.rounding import widen
from refonnx.values.saving import new_folder, require_vacant
from refonnx.values.types import ValueInfo, ValueType, describe

SHOWN_ELEMENTS = 6
JSON_ELEMENTS = 10_000  # Larger tensors are only summarised; --save keeps them whole.
_FILE_ENDING = re.compile(r"\.(?!v\d)([a-z][a-z0-9]*|[A-Z]+)")  # not that of run.1 or run.v2


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL")
    inputs.configure(parser)
    add("--output", action="append", metavar="NAME", help="any value of the graph; may be repeated")
    add(
        "--save",
        type=_destination,
        metavar="PATH",
        help=".npz, .npy, .json, or a new test data folder",
    )
    add("--profile", action="store_true", help="time per operator, and whether C or numpy ran it")
    add("--precision", choices=get_args(Precision), default="declared")
    add("--no-kernels", dest="kernels", action="store_false", help="run on numpy alone")
    add("--threads", type=positive(int), metavar="N")
    add("--strict", action="store_true", help="refuse even harmless violations")
    configure_limits(add)


def _destination(text: str) -> Path:
    path = Path(text)
    is_folder = text.endswith(("/", os.sep)) or os.path.isdir(path)
    if _FILE_ENDING.fullmatch(path.suffix) and path.suffix.lower() not in WRITERS and not is_folder:
        raise argparse.ArgumentTypeError(
            f"cannot write a {path.suffix} file, only {', '.join(WRITERS)}. "
            f"For a folder of that name, write {text}/"
        )
    return path


def main(args: argparse.Namespace) -> int:
    if args.save:
        _check_destination(args)
    session = Session(
        args.model,
        precision=args.precision,
        kernels=args.kernels,
        threads=args.threads,
        seed=args.seed or 0,
        strict=args.strict,
        limits=Limits(memory=args.max_memory, seconds=args.max_seconds),
    )
    feeds, generated = inputs.gather_feeds(args, session)
    feeds = accept_feeds(feeds, {info.name: info for info in graph_of(session).inputs}, ())
    profile = Profile(session)
    started = time.perf_counter()
    with inputs.advising(feeds, generated):
        outputs = run_with_hook(session, feeds, args.output, profile.add if args.profile else None)
    document = {
        "model": str(args.model),
        "seconds": time.perf_counter() - started,
        "inputs": [summary(n, x) | {"generated": n in generated} for n, x in feeds.items()],
        "outputs": [summary(name, value) for name, value in outputs.items()],
        "profile": profile.rows() if args.profile else None,
    }
    if args.save:
        _save(args.save, session, feeds, outputs)
    if args.json:
        print_json(DocumentFormat("refonnx-run", 1).stamp(document))
    else:
        _print(document, feeds, outputs, args.save)
    return FINE


class Profile:
    """Time in the main graph's nodes. A Loop's, or a function's, includes that of its body."""

    def __init__(self, session: Session) -> None:
        self._main_steps = set(graph_of(session).steps)
        self._times: dict[tuple[str, str], list[float]] = defaultdict(list)

    def add(self, event: Event) -> None:
        if event.step in self._main_steps:
            operator = qualified_name(event.step.node.domain, event.step.node.op_type)
            self._times[operator, event.implementation].append(event.seconds)

    def rows(self) -> list[dict[str, Any]]:
        ranked = sorted(self._times.items(), key=lambda entry: -sum(entry[1]))
        return [
            {"operator": name, "implementation": way, "nodes": len(times), "seconds": sum(times)}
            for (name, way), times in ranked
        ]


def summary(name: str, value: Value) -> dict[str, Any]:
    if not isinstance(value, np.ndarray):
        return {"name": name, "type": describe(value), "data": to_plain(value)}
    facts: dict[str, Any] = {"name": name, "type": dtype_name(value.dtype), "shape": value.shape}
    if is_float(value.dtype) or is_integer(value.dtype):
        with np.errstate(all="ignore"):
            numbers = widen(value)
            finite = numbers[np.isfinite(numbers)]
            facts["non_finite"] = value.size - finite.size
            if finite.size:
                mean = (finite.astype(np.float64) / finite.size).sum()
                facts |= {"min": finite.min(), "max": finite.max(), "mean": mean}
    if value.size <= JSON_ELEMENTS:
        facts["data"] = value
    return to_plain(facts)


def _print(
    document: dict[str, Any], feeds: Mapping[str, Value], outputs: Outputs, saved: Path | None
) -> None:
    for role, values in (("input", feeds), ("output", dict(outputs.items()))):
        rows = [_row(facts, values[facts["name"]]) for facts in document[f"{role}s"]]
        if rows:
            statistics = ["min", "mean", "max"]
            print_table([role, "type", *statistics, "values"], rows, numeric=statistics)
            say()
    if profile := document["profile"]:
        total = sum(row["seconds"] for row in profile) or 1.0
        rows = [
            [
                *list(row.values())[:3],
                f"{1e3 * row['seconds']:.2f}",
                f"{row['seconds'] / total:.1%}",
            ]
            for row in profile
        ]
        figures = ["nodes", "ms", "share"]
        print_table(["operator", "ran on", *figures], rows, numeric=figures)
        say()
    say(f"ran in {1e3 * document['seconds']:.1f} ms" + (f"; saved to {saved}" if saved else ""))


def _row(facts: dict[str, Any], value: Value) -> list[str]:
    name = facts["name"] + (" (generated)" if facts.get("generated") else "")
    statistics = [_short(facts.get(key, "")) for key in ("min", "mean", "max")]
    if isinstance(value, np.ndarray):
        shown = " ".join(map(_short, to_plain(value.flat[:SHOWN_ELEMENTS])))
        shown += " ..." if value.size > SHOWN_ELEMENTS else ""
        shown += f" ({facts['non_finite']} not finite)" if facts.get("non_finite") else ""
    else:
        shown = _short(facts["data"])
    return [name, describe(value), *statistics, shown]


def _short(item: object) -> str:
    text = f"{item:.5g}" if isinstance(item, float) else str(item)
    return text if len(text) <= 60 else f"{text[:57]}..."


def _check_destination(args: argparse.Namespace) -> None:
    """Before the run, so that no result is computed and then lost."""
    if args.save.suffix.lower() not in WRITERS:
        require_vacant(args.save)
    sources = [args.model, *args.input, *(source.partition("=")[2] for source in args.input)]
    if args.save.resolve() in {Path(source).resolve() for source in sources if source}:
        raise FeedError(f"--save would overwrite {args.save}, which this run reads")


def _save(path: Path, session: Session, feeds: Mapping[str, Value], outputs: Outputs) -> None:
    if writer := WRITERS.get(path.suffix.lower()):
        writer(path, dict(outputs.items()))
        return
    graph = graph_of(session)
    fed = [info for info in graph.inputs if info.name in feeds]
    fed.sort(key=lambda info: info.name in graph.constants)
    declared = {info.name: info for info in graph.outputs}
    results = [declared.get(name, ValueInfo(name, ValueType())) for name in outputs.keys()]  # noqa: SIM118
    with new_folder(path) as folder:
        write_data_set(folder, "input", fed, [feeds[info.name] for info in fed])
        write_data_set(folder, "output", results, outputs)
