"""Test a backend on random models, and keep one small reproducer for each cause of failure."""

import argparse
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from refonnx.backends.spec import format_spec, parse_spec
from refonnx.cli import flags, reporting
from refonnx.cli.console import complain, console
from refonnx.cli.flags import names, positive
from refonnx.errors import RefOnnxError
from refonnx.values.text import one_line

# The campaign is imported when it is needed, so that the other commands start quickly.
if TYPE_CHECKING:
    from refonnx.campaigns.fuzz.campaign import Effort, Status
    from refonnx.campaigns.fuzz.settings import CampaignSettings
    from refonnx.campaigns.results import Results

DEFAULT_SECONDS = 60
LINE_SECONDS = 30  # between progress lines, where there is no terminal
LONGEST_TIMEOUT = 1e6


def configure(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the backend", "By default, onnxruntime.")
    add, one = group.add_argument, group.add_mutually_exclusive_group().add_argument
    one("--backend", default="onnxruntime", metavar="NAME", help=flags.BACKENDS)
    flags.configure_pass(one)
    flags.configure_option(add)
    add("--timeout", type=positive(float), default=20.0, metavar="S", help="for each run (20)")
    add = parser.add_argument_group("what is drawn").add_argument
    add("--ops", action="extend", type=names, metavar="A,B", help="or domains (the standard)")
    add("--dtypes", action="extend", type=names, metavar="A,B", help="default: every type")
    add("--opset", type=positive(int), metavar="N", help="default: all, mostly recent ones")
    add("--max-nodes", type=positive(int), metavar="N", help="default: 8, beside patterns")
    add("--from", dest="models", action="append", type=Path, metavar="MODEL", help="its regions")
    add("--seed", type=int, default=0, metavar="N", help="default: 0")
    add = parser.add_argument_group("this run").add_argument
    add("--out", type=Path, default=Path("findings"), metavar="FOLDER", help="new, or to resume")
    add("--seconds", type=positive(float), metavar="S", help="default: 60, unless --count is given")
    add("--count", type=positive(int), metavar="N", help="of cases")
    add("--jobs", type=positive(int), metavar="N", help="local processes, or most tasks on Dask")
    add("--scheduler", metavar="ADDRESS", help="of a Dask cluster to run on")
    flags.configure_tolerances(parser)
    reporting.configure(parser)


def main(args: argparse.Namespace) -> int:
    if os.name != "posix":
        raise RefOnnxError("refonnx fuzz needs Linux or macOS")
    from refonnx.campaigns.fuzz.campaign import Effort, fuzz
    from refonnx.campaigns.fuzz.summary import add_failing_verdicts

    settings = _settings(args)
    reporting.check(args)
    seconds = args.seconds or (None if args.count else DEFAULT_SECONDS)
    effort = Effort(seconds, args.count, args.jobs, args.scheduler, bool(args.baseline))
    with _progress(effort) as watch:
        results = fuzz(settings, effort, args.out, watch)
    results.command = _command(settings, args)
    add_failing_verdicts(results, args.fail_on)
    _warn(results, args.out)
    return reporting.finish(args, results)


def _settings(args: argparse.Namespace) -> "CampaignSettings":
    from refonnx.campaigns.fuzz.own_models import regions_of
    from refonnx.campaigns.fuzz.settings import CampaignSettings, Scope
    from refonnx.differential.settings import Settings

    target, options = parse_spec(args.backend)
    regions = regions_of(args.models or ())
    return CampaignSettings(
        format_spec(target, options | dict(args.option)),
        Scope(args.ops, args.dtypes, args.opset, args.max_nodes, regions).canonical(),
        args.seed,
        min(args.timeout, LONGEST_TIMEOUT),
        flags.settings_of(args, Settings()).changed(),
    )


def _command(settings: "CampaignSettings", args: argparse.Namespace) -> tuple[str, ...]:
    given = {
        "backend": settings.backend,
        **asdict(settings.scope),
        "regions": None,
        "seed": settings.seed,
        **settings.tolerances,
    }
    given |= {"timeout": settings.timeout, "seconds": args.seconds, "count": args.count}
    given["fail_on"] = tuple(args.fail_on) or None
    words = ["refonnx", "fuzz", *(word for x in args.models or () for word in ("--from", str(x)))]
    for name, value in (given | {"out": args.out}).items():
        if value is not None:
            text = ",".join(value) if isinstance(value, tuple) else str(value)
            words += [f"--{name.replace('_', '-')}", text]
    return tuple(words)


def _warn(results: "Results", folder: Path) -> None:
    details = results.details
    if details["pending"]:
        where = folder / "pending"
        complain("warning", f"{details['pending']} failures in {where} await diagnosis: resume")
    if details["unconfirmed"]:
        where = folder / "unconfirmed"
        complain("warning", f"{details['unconfirmed']} failures were not confirmed: see {where}")
    if details["lost_tasks"]:
        complain("warning", f"{details['lost_tasks']} tasks were lost with their workers")
    for name in details["damaged"]:
        complain("warning", f"{folder / 'damaged' / name} had no finding.json: it is judged anew")


@contextmanager
def _progress(effort: "Effort") -> Iterator[Callable[["Status"], None]]:
    """On standard error: a live bar on a terminal, and otherwise a line now and then."""
    from rich import progress

    stderr, last_line = console(stderr=True), 0.0
    columns = (progress.BarColumn(20), progress.TextColumn("{task.description}", markup=False))
    bar = progress.Progress(
        progress.TimeElapsedColumn(), *columns, console=stderr, transient=True, refresh_per_second=2
    )
    task = bar.add_task("starting", total=1)

    def watch(status: "Status") -> None:
        nonlocal last_line
        for key in status.news:
            stderr.print(f"found: {one_line(key)}", soft_wrap=True)
        rate = status.cases / status.seconds
        text = f"{status.cases} cases, {rate:.0f} a second, {status.findings} findings"
        shares = ((status.seconds, effort.seconds), (status.cases, effort.count))
        done = max(part / whole for part, whole in shares if whole)
        bar.update(task, description=text, completed=min(done, 0.999))
        if not stderr.is_terminal and status.seconds - last_line >= LINE_SECONDS:
            last_line = status.seconds
            stderr.print(f"{status.seconds:.0f} s: {text}")

    with bar if stderr.is_terminal else nullcontext():
        yield watch
