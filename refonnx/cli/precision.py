"""Predict a conversion to 16-bit floats, and find the nodes to keep in float32."""

import argparse
import math
from pathlib import Path

from refonnx.cli import flags, inputs, reporting
from refonnx.cli.console import BAD_INPUT, FINE, print_json, say
from refonnx.errors import RefOnnxError
from refonnx.runtime.limits import Limits
from refonnx.runtime.load import self_contained
from refonnx.runtime.saving import save_model
from refonnx.runtime.session import Session
from refonnx.runtime.stored import as_feeds, feed_reader
from refonnx.runtime.violations import without_model_warnings
from refonnx.values.dtypes import BFLOAT16, FLOAT16, Value

TYPES = {dtype.name: dtype for dtype in (FLOAT16, BFLOAT16)}


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL")
    add("--to", choices=TYPES, default="float16", help="default: float16")
    about = "the relative RMS error of the worst output (default: 0.01, or 1%%)"
    add("--tolerance", type=_share, default=0.01, metavar="X", help=about)
    inputs.configure(parser)
    add("--save", type=Path, metavar="FILE", help="write the mixed model")
    add("--html", type=Path, metavar="FILE", help="plot the error along the graph")
    flags.configure_limits(add)


def _share(text: str) -> float:
    try:
        share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        share = math.nan
    if not 0 < share < math.inf:
        raise argparse.ArgumentTypeError(f"must be positive, such as 0.01 or 1%, not {text!r}")
    return share


def main(args: argparse.Namespace) -> int:
    from refonnx.differential.lowering.predicting import lower
    from refonnx.differential.output import lowering_text
    from refonnx.differential.progress import deadline, progress_bar
    from refonnx.reports.layer_page import lowering_page

    written = [path for path in (args.save, args.html) if path]
    for path in written:
        reporting.require_writable(path)
    if len({path.resolve() for path in (args.model, *written)}) <= len(written):
        raise RefOnnxError("MODEL, --save and --html must differ: one would overwrite another")
    model, limits = self_contained(args.model), Limits(args.max_memory, args.max_seconds)
    with without_model_warnings():
        samples, generated = _samples(args, Session(model, limits=limits))
    with (
        progress_bar(True) as bar,
        deadline(bar, args.max_seconds) as timed,
        inputs.advising(samples[0], generated),
    ):
        found = lower(model, samples, TYPES[args.to], args.tolerance, limits, timed)
    writes = reporting.Writes()
    if args.html:
        with writes.to(args.html):
            reporting.write_text(args.html, lowering_page(found, args.command_line))
    if args.save:
        with writes.to(args.save):
            save_model(found.model, args.save)
    saved = str(args.save) if args.save and args.save not in writes.failed else None
    if args.json:
        print_json(lowering_text.as_document(found) | {"saved": saved})
    else:
        say(lowering_text.as_text(found))
        if generated:
            say("\nthe inputs were generated, and real ones may overflow elsewhere: give --input")
        if saved:
            say(f"\nsaved to {saved}")
    return BAD_INPUT if writes.failed else FINE


def _samples(args: argparse.Namespace, session: Session) -> tuple[list[dict[str, Value]], set[str]]:
    """Files that each hold all the inputs are several samples. Also, the generated inputs."""
    reader, needed = feed_reader(session), {info.name for info in session.inputs}
    each = [inputs.read_sources([source], reader) for source in args.input]
    if len(each) > 1 and all(needed <= given.keys() for given in each):
        return [as_feeds(session, x, dict(args.shape), dict(args.dim)) for x in each], set()
    feeds, generated = inputs.gather_feeds(args, session)
    return [feeds], generated
