"""The entry point: picks a subcommand, and turns errors into messages and exit codes."""

import argparse
import contextlib
import sys
import traceback
import warnings
from collections.abc import Sequence
from typing import NoReturn

from refonnx import __version__
from refonnx.cli import conformance, diff, fuzz, ops, precision, run
from refonnx.cli.console import BAD_INPUT, INTERRUPTED, complain, print_json, steady_streams
from refonnx.errors import RefOnnxError
from refonnx.native import cpu_level
from refonnx.values.documents import DocumentFormat
from refonnx.values.text import printable

# Each has `configure(parser)` and `main(args) -> exit code`; its docstring is its help.
COMMANDS = {
    "run": run,
    "diff": diff,
    "precision": precision,
    "fuzz": fuzz,
    "conformance": conformance,
    "ops": ops,
}
ERROR_FORMAT = DocumentFormat("refonnx-error", 1)


def _version() -> str:
    level = cpu_level()
    kernels = f"C kernels: {level}" if level else "numpy only: the C kernels are not built"
    return f"refonnx {__version__} ({kernels})"


class UsageError(RefOnnxError):
    """The command line cannot be parsed."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """Reported like any other error: the cause first, and as JSON if that is asked for."""
        raise UsageError(f"{message}\n{self.format_usage().rstrip()}")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="refonnx", description="The oracle for ONNX.")
    parser.add_argument("--version", action="version", version=_version())
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, module in COMMANDS.items():
        # No abbreviations: a flag added later would break a script that relied on one.
        command = commands.add_parser(
            name, help=module.__doc__, description=module.__doc__, allow_abbrev=False
        )
        module.configure(command)
        command.add_argument("--json", action="store_true", help="print JSON instead of text")
    return parser


@steady_streams()
def main(argv: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if argv is None else argv
    try:
        args = build_parser().parse_args(words)
        args.command_line = ("refonnx", *words)
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: complain("warning", str(message))
            return COMMANDS[args.command].main(args)
    except Exception as error:
        if isinstance(error, RefOnnxError | OSError | MemoryError):
            complain("error", str(error) or "out of memory")
        else:  # Python would exit with 1, which blames the backend.
            print(printable(traceback.format_exc()), file=sys.stderr)
            complain("error", "this is a fault of refonnx itself: please report it")
        if "--json" in words:
            document = {"error": type(error).__name__, "message": str(error)}
            with contextlib.suppress(OSError):
                print_json(ERROR_FORMAT.stamp(document))
        return BAD_INPUT
    except KeyboardInterrupt:
        complain("error", "interrupted")
        return INTERRUPTED
