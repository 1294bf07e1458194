"""The options that say what to feed a model."""

import argparse
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from refonnx.cli.files import read_values
from refonnx.errors import FeedError
from refonnx.runtime.feeds import unknown_name
from refonnx.runtime.sample import Sampling, sample_feeds
from refonnx.runtime.session import Session, graph_of, session_scope
from refonnx.values.dtypes import Value
from refonnx.values.types import ValueInfo

T = TypeVar("T")


def configure(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "inputs", "With no --input, all are generated; with --input and --seed, the rest are."
    )
    group.add_argument(
        "-i",
        "--input",
        action="append",
        default=[],
        metavar="[NAME=]PATH",
        help=".npy, .npz, .pb, .json or a test_data_set_N folder; may be repeated",
    )
    group.add_argument(
        "--seed", type=int, help="for generated inputs and random operators (default: 0)"
    )
    for flag, form, parse, purpose in (
        ("--dim", "NAME=SIZE", _size, "the size of a named dimension"),
        ("--shape", "INPUT=D,D,...", _shape, "the whole shape of an input"),
        ("--range", "INPUT=LOW:HIGH", _range, "the values of an input, both ends included"),
    ):
        setting = _setting(form, parse)
        group.add_argument(
            flag, action="append", default=[], type=setting, metavar=form, help=purpose
        )


def _setting(form: str, parse: Callable[[str], T]) -> Callable[[str], tuple[str, T]]:
    def parse_setting(text: str) -> tuple[str, T]:
        name, _, value = text.rpartition("=")
        try:
            if name:
                return name, parse(value)
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form {form}")

    return parse_setting


def _size(text: str) -> int:
    if int(text) < 0:
        raise ValueError(text)
    return int(text)


def _shape(text: str) -> tuple[int, ...]:
    sizes = text.strip("[]()").replace("x", ",").split(",")
    return tuple(_size(size) for size in sizes if size.strip())


def _range(text: str) -> tuple[float, float]:
    low, high = (int(end) if end.lstrip("-").isdecimal() else float(end) for end in text.split(":"))
    return low, high


def gather_feeds(args: argparse.Namespace, session: Session) -> tuple[dict[str, Value], set[str]]:
    """The feeds, and the names of those that were generated."""
    graph = graph_of(session)
    # Inputs that have an initializer come last, so that files by position go to the others.
    inputs = [*session.inputs, *(info for info in graph.inputs if info.name in graph.constants)]
    sampling = Sampling(args.seed or 0, dict(args.dim), dict(args.shape), dict(args.range))
    _check_names(sampling, inputs)
    feeds = read_sources(args.input, "input", inputs, len(session.inputs))
    if args.input and args.seed is None:
        return feeds, set()
    with session_scope(session):
        generated = sample_feeds(graph, feeds, sampling)
    return feeds | generated, set(generated)


def _check_names(sampling: Sampling, inputs: Sequence[ValueInfo]) -> None:
    names = [info.name for info in inputs]
    dims = {dim for info in inputs for dim in info.shape or () if isinstance(dim, str)}
    for what, used, known in (
        ("dimension", sampling.dims, dims),
        ("input", sampling.shapes | sampling.ranges, names),
    ):
        for name in used:
            if name not in known:
                raise unknown_name(what, name, known)


def read_sources(
    sources: Sequence[str], role: str, infos: Sequence[ValueInfo], required: int
) -> dict[str, Value]:
    """The values in `[NAME=]PATH` arguments, for a model's inputs or outputs."""
    values: dict[str, Value] = {}
    for source in sources:
        target, path = _split_source(source, role, infos)
        for name, value in read_values(path, role, infos, target, required).items():
            if name in values:
                raise FeedError(f"{role} {name!r} is given twice, the second time in {path}")
            values[name] = value
    return values


def _split_source(
    source: str, role: str, infos: Sequence[ValueInfo]
) -> tuple[ValueInfo | None, Path]:
    """Both a name and a path may hold "=", so the model's names decide."""
    for info in sorted(infos, key=lambda info: -len(info.name)):
        if source.startswith(f"{info.name}="):
            return info, Path(os.path.expanduser(source[len(info.name) + 1 :]))
    if "=" in source and not Path(source).exists():
        raise unknown_name(role, source.partition("=")[0], [info.name for info in infos])
    return None, Path(source)
