"""Judge a backend on a model, and shrink what fails to a reproducer."""

import argparse
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from refonnx.cli import flags, inputs, reporting
from refonnx.cli.console import BACKEND_AT_FAULT, BAD_INPUT, FINE, print_json, say
from refonnx.errors import RefOnnxError
from refonnx.runtime.limits import Limits
from refonnx.runtime.session import Session
from refonnx.runtime.stored import as_feeds, as_recorded, record_reader, with_bfloat16
from refonnx.values.dtypes import Value
from refonnx.values.plain import to_plain
from refonnx.values.saving import require_vacant
from refonnx.values.text import one_line

# The judge is imported when it is needed, so that the other commands start quickly.
if TYPE_CHECKING:
    from refonnx.differential.comparison import Comparison
    from refonnx.differential.examiner import Examiner
    from refonnx.differential.output.reproducer import Reproducer
    from refonnx.differential.report import Report

SHOWN_MODEL_LINES = 40
SHOWN_FEED_ELEMENTS = 32


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model",
        type=Path,
        metavar="MODEL",
        help="a model, a reproducer, or an official test folder",
    )
    group = parser.add_argument_group("what is judged")
    one = group.add_mutually_exclusive_group().add_argument
    one("--backend", metavar="NAME", help=f"{flags.BACKENDS} (default: onnxruntime)")
    flags.configure_pass(one)
    one("--outputs", action="append", metavar="[NAME=]PATH", help="any values, recorded elsewhere")
    one("--against", type=Path, metavar="MODEL", help="another model, run on the oracle")
    add = group.add_argument
    flags.configure_option(add)
    add("--timeout", type=flags.positive(float), metavar="S", help="for each run (default: 60)")
    flags.configure_fail_on(add)
    flags.configure_limits(add)
    inputs.configure(parser)
    flags.configure_tolerances(parser)
    add = parser.add_argument_group("reproducers").add_argument
    add("--shrink", action=argparse.BooleanOptionalAction, help="default: only with --save")
    add("--save", type=Path, metavar="FOLDER", help="a new or empty folder, written on a failure")
    add("--html", type=Path, metavar="FILE", help="write the report as one self-contained page")


def main(args: argparse.Namespace) -> int:
    from refonnx.backends import open_backend
    from refonnx.differential.comparison import FAULTS, Verdict
    from refonnx.differential.examiner import Examiner
    from refonnx.differential.output import reproducer
    from refonnx.differential.progress import deadline, progress_bar
    from refonnx.differential.report import Report
    from refonnx.runtime.load import self_contained

    if args.model.is_dir():
        case = reproducer.load(args.model)
    else:
        case = reproducer.Reproducer(self_contained(args.model), {})
    runs_backend = bool(args.backend) or not (
        args.outputs or args.against or case.recorded is not None
    )
    _check_usage(args, runs_backend)
    settings, runner = flags.settings_of(args, case.settings), None
    if runs_backend:
        backend = args.backend or case.trusted_backend()
        timeout = args.timeout or case.timeout or reproducer.DEFAULT_SECONDS
        timeout = min(timeout, args.max_seconds or timeout)
        runner = open_backend(backend, options=dict(args.option), timeout=timeout)
    # What was measured of one backend says nothing of another.
    widened = case.widened if args.backend in (None, case.backend) else frozenset()
    with progress_bar(True) as bar:
        with deadline(bar, args.max_seconds) as timed:
            limits = Limits(args.max_memory, args.max_seconds)
            examiner = Examiner(runner, settings, limits, progress=timed, widened=widened)
            judged, facts = _judge(args, case, examiner)
        found = Report._of(judged)
        failed = found.verdict not in (Verdict.MATCH, Verdict.INCONCLUSIVE)
        promoted = found.verdict in args.fail_on
        wanted = bool(args.save) if args.shrink is None else args.shrink
        report = found.shrink() if failed and wanted and runs_backend else found
        bar("saving", 0, None)
        saved, writes = None, reporting.Writes()
        if args.save and (failed or promoted):
            with writes.to(args.save):
                saved = report.save(args.save)
    if report is not found:
        facts["shrunk_from"] = found.to_dict()
    if args.html:
        with writes.to(args.html):
            _write_page(args, report, saved)
    if args.json:
        print_json(report.to_dict() | facts | {"saved": saved and str(saved)})
    else:
        _print(found, report, facts)
        if promoted:
            say(f"\nthis is a failure, because of --fail-on {found.verdict}")
        if args.save and args.save not in writes.failed:
            say(f"\nsaved to {saved}" if saved else "\nnothing failed, so nothing is saved")
    if found.verdict in FAULTS or promoted:
        return BACKEND_AT_FAULT
    return BAD_INPUT if writes.failed else FINE


def _check_usage(args: argparse.Namespace, runs_backend: bool) -> None:
    """Before the work, so that no result is computed and then lost."""
    if args.backend == "":  # An unset shell variable must not test the default instead.
        raise RefOnnxError("--backend is empty: name one, or leave the flag out")
    for flag in ("shrink", "option", "timeout"):
        if getattr(args, flag) and not runs_backend:
            raise RefOnnxError(f"--{flag} needs a backend, not recorded outputs or another model")
    if args.save and args.against:
        raise RefOnnxError("--save writes a backend's reproducer: it does not go with --against")
    if args.save:
        require_vacant(args.save)
    if args.html:
        reporting.require_writable(args.html)


def _write_page(args: argparse.Namespace, report: "Comparison", saved: Path | None) -> None:
    from refonnx.campaigns.single import results_of
    from refonnx.differential.comparison import evidence_of
    from refonnx.reports.layer_page import comparison_page
    from refonnx.reports.page import as_page

    if evidence_of(report).layers:
        reporting.write_text(args.html, comparison_page(report, args.command_line))
        return
    results = results_of(report, str(args.model), args.command_line, saved, args.fail_on)
    reporting.write_text(args.html, as_page(results))


def _judge(
    args: argparse.Namespace, case: "Reproducer", examiner: "Examiner"
) -> tuple["Comparison", dict[str, Any]]:
    """The gravest report over the data sets, and what else there is to say."""
    from refonnx.differential.comparison import FAULTS, Verdict, evidence_of
    from refonnx.differential.examine import examine
    from refonnx.differential.layers.two_models import compare_models
    from refonnx.differential.recorded import examine_recorded
    from refonnx.runtime.load import self_contained

    session = Session(case.model, limits=examiner.limits)
    given = inputs.read_sources(args.outputs or (), record_reader(session))
    given = with_bfloat16(given, examiner.settings.narrow)
    other = self_contained(args.against) if args.against else None
    data_sets, generated = _data_sets(args, case, session, given)
    judged = []
    for name, feeds in data_sets.items():
        facts: dict[str, Any] = {"data_set": name} if len(data_sets) > 1 else {}
        with inputs.advising(feeds, generated):
            if other is not None:
                report = compare_models(examiner, case.model, other, str(args.against), feeds)
                first = (alone := evidence_of(report).alone) and evidence_of(alone).discrepancy
                facts["first_difference"] = first and to_plain(asdict(first))
            elif args.outputs:
                recorded = as_recorded(session, feeds, given, examiner.settings.narrow)
                report = examine_recorded(examiner, case.model, feeds, recorded)
            else:
                report = examine(
                    examiner, case.model, feeds, None if examiner.runner else case.recorded
                )
        if report.verdict in FAULTS:
            return report, facts
        judged.append((report, facts))
    return max(judged, key=lambda x: (x[0].verdict in args.fail_on, x[0].verdict != Verdict.MATCH))


def _data_sets(
    args: argparse.Namespace, case: "Reproducer", session: Session, dump: dict[str, Value]
) -> tuple[dict[str, dict[str, Value]], set[str]]:
    """The feeds by the name of their set, and the inputs that were generated."""
    asked = args.input or args.seed is not None
    if not asked and dump and session.inputs and all(x.name in dump for x in session.inputs):
        return {"": as_feeds(session, dump, dict(args.shape), dict(args.dim))}, set()
    if case.data_sets and not (asked or args.dim or args.shape or args.range):
        # Recorded outputs belong to one set of inputs.
        return dict(list(case.data_sets.items())[: 1 if args.outputs else None]), set()
    if case.recorded is not None and not (args.backend or args.outputs or args.against):
        raise RefOnnxError("the folder's outputs were recorded for its own inputs: give --backend")
    feeds, generated = inputs.gather_feeds(args, session)
    if args.outputs and generated and args.seed is None:
        raise RefOnnxError("--outputs needs the inputs that they were recorded for: give --input")
    return {"": feeds}, generated


def _print(found: "Report", report: "Report", facts: dict[str, Any]) -> None:
    from refonnx.differential.output.printing import model_text

    say(str(found))
    if facts.get("data_set"):
        say(f"  {'inputs':13}{facts['data_set']}")
    if report is found:
        return
    say(f"\nshrunk from {len(found.model.graph.node)} to {len(report.model.graph.node)} nodes:\n")
    lines = model_text(report.model).splitlines()
    say("\n".join([*lines[:SHOWN_MODEL_LINES], *["..."] * (len(lines) > SHOWN_MODEL_LINES)]))
    for name, value in report.feeds.items():
        if 0 < getattr(value, "size", 0) <= SHOWN_FEED_ELEMENTS:
            say(one_line(f"{name} = {{{', '.join(map(str, value.flat))}}}"))
    say(f"\n{report}")
