"""The options that say what to feed a model."""

import argparse
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from refonnx.errors import ExecutionError
from refonnx.runtime.feeds import unknown_name
from refonnx.runtime.sample import Sampling, sample_feeds
from refonnx.runtime.session import Session, graph_of, session_scope
from refonnx.runtime.sizes import names_in
from refonnx.runtime.stored import as_feeds, feed_reader, feedable
from refonnx.values.dtypes import Value
from refonnx.values.reading import ValueReader, add_values
from refonnx.values.types import ValueInfo, describe

T = TypeVar("T")
SHOWN_INPUTS = 5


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
        help=".npy, .npz, .safetensors, .bin, .raw, .pb, .json or a folder; may be repeated",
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
    sampling = Sampling(args.seed or 0, dict(args.dim), dict(args.shape), dict(args.range))
    _check_names(sampling, feedable(session))
    given = read_sources(args.input, feed_reader(session))
    feeds = as_feeds(session, given, sampling.shapes, sampling.dims)
    if args.input and args.seed is None:
        return feeds, set()
    with session_scope(session):
        generated = sample_feeds(graph_of(session), feeds, sampling)
    return feeds | generated, set(generated)


@contextmanager
def advising(feeds: Mapping[str, Value], generated: Collection[str]) -> Iterator[None]:
    """If the model fails on generated inputs, say how to choose others."""
    try:
        yield
    except ExecutionError as error:
        if not generated:
            raise
        shown = [f"{name} {describe(x)}" for name, x in feeds.items() if name in generated]
        listed = ", ".join([*shown[:SHOWN_INPUTS], *["..."] * (len(shown) > SHOWN_INPUTS)])
        raise ExecutionError(
            f"{error}\n  these inputs were generated, and may not suit the model: {listed}\n"
            "  set sizes with --dim NAME=SIZE or --shape INPUT=D,D,..., set values with "
            "--range INPUT=LOW:HIGH, or give real inputs with --input"
        ) from error


def _check_names(sampling: Sampling, inputs: Sequence[ValueInfo]) -> None:
    names = [info.name for info in inputs]
    dims = {dim for info in inputs for dim in info.shape or () if isinstance(dim, str)}
    for what, used, known in (
        ("dimension", sampling.dims, dims.union(*map(names_in, dims))),
        ("input", sampling.shapes | sampling.ranges, names),
    ):
        for name in used:
            if name not in known:
                raise unknown_name(what, name, known)


def read_sources(sources: Sequence[str], reader: ValueReader) -> dict[str, Value]:
    """The values in `[NAME=]PATH` arguments."""
    values: dict[str, Value] = {}
    for source in sources:
        target, path = _split_source(source, reader)
        add_values(values, reader.read(path, target), reader.role, path)
    return values


def _split_source(source: str, reader: ValueReader) -> tuple[ValueInfo | None, Path]:
    """Both a name and a path may hold "=", so the model's names decide."""
    for at in reversed(range(len(source))):
        if source[at] == "=" and source[:at] in reader.known:
            return reader.known[source[:at]], Path(os.path.expanduser(source[at + 1 :]))
    if "=" in source and not Path(source).exists():
        raise unknown_name(reader.role, source.partition("=")[0], reader.known)
    return None, Path(source)
