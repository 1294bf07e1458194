"""Score backends on the official ONNX suite, or on folders of cases."""

import argparse
import json
import re
from pathlib import Path

from refonnx.cli import reporting
from refonnx.cli.flags import BACKENDS, names, not_blank, positive
from refonnx.runtime.violations import without_model_warnings

# A backend's options, in brackets, hold commas of their own.
_BACKEND = re.compile(r'(?:[^,\[]|\[(?:"(?:\\.|[^"\\])*"|\[[^\]]*\]|[^\]])*\]?)+')


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "folders",
        nargs="*",
        type=Path,
        metavar="FOLDER",
        help="cases in the official layout, or reproducers (default: the official suite)",
    )
    add(
        "--backend",
        action="extend",
        type=_backends,
        required=True,
        metavar="NAME",
        help=f"{BACKENDS}; repeat it, or separate several with commas",
    )
    add("--jobs", type=positive(int), default=1, metavar="N", help="cases run at once")
    add("--timeout", type=positive(float), default=60, metavar="S", help="for each run (60)")
    add("--allowlist", type=Path, metavar="FILE", help="write the operators and tests that pass")
    add = parser.add_argument_group("which cases").add_argument
    add("--ops", action="extend", type=names, metavar="OP,...", help="those that hold one of them")
    add("--name", action="append", metavar="GLOB", help="those with such a name; may be repeated")
    add("--networks", action="store_true", help="also the suite's whole networks, which are slow")
    reporting.configure(parser)


def _backends(text: str) -> list[str]:
    return not_blank(_BACKEND.findall(text))


def main(args: argparse.Namespace) -> int:
    from refonnx.backends import open_backend
    from refonnx.campaigns.conformance import conformance, select, void_reason
    from refonnx.campaigns.scores import allowlist_document
    from refonnx.campaigns.suite import folder_cases, official_cases
    from refonnx.differential.progress import progress_bar

    reporting.check(args, args.allowlist)
    opened = (open_backend(backend, timeout=args.timeout) for backend in args.backend)
    runners = list({runner.name: runner for runner in opened}.values())
    with progress_bar(True) as bar, without_model_warnings():
        bar("reading the cases", 0, None)
        suite = folder_cases(args.folders) if args.folders else official_cases()
        suite = [case for case in suite if args.networks or not case.is_network]
        cases = select(suite, args.ops or (), args.name or ())
        results = conformance(
            runners, cases, suite, jobs=args.jobs, fail_on=args.fail_on, progress=bar
        )
    results.void = void_reason(results, chosen=bool(args.ops or args.name or args.folders))
    results.command = args.command_line
    writes = reporting.Writes()
    if args.allowlist:
        with writes.to(args.allowlist):
            text = json.dumps(allowlist_document(results), indent=2)
            reporting.write_text(args.allowlist, f"{text}\n")
    return reporting.finish(args, results, writes)
