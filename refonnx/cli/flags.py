"""Kinds of argument, and the flags about a backend, that several commands share."""

import argparse
from collections.abc import Callable, Iterable
from dataclasses import fields
from typing import TYPE_CHECKING, Any, TypeVar

from refonnx.backends.catalog import BUILT_IN
from refonnx.backends.spec import PASS, parse_spec
from refonnx.errors import RefOnnxError
from refonnx.values.text import suggestion

if TYPE_CHECKING:
    from refonnx.differential.settings import Settings

T = TypeVar("T")

BACKENDS = f"{', '.join(BUILT_IN)} or module:attribute"
OPTIONAL_FAILURES = ("inconclusive", "unsupported")


def positive(kind: Callable[[str], T]) -> Callable[[str], T]:
    """An argparse type for a number above zero."""

    def parse(text: str) -> T:
        if not float(text) > 0:
            raise argparse.ArgumentTypeError(f"must be positive, not {text}")
        return kind(text)

    parse.__name__ = kind.__name__  # argparse names it when the text is no number.
    return parse


def names(text: str) -> list[str]:
    """An argparse type for names with commas between them."""
    return not_blank(text.split(","))


def not_blank(words: Iterable[str]) -> list[str]:
    if not (stripped := [word.strip() for word in words if word.strip()]):
        raise argparse.ArgumentTypeError("must name at least one")
    return stripped


def configure_fail_on(add: Callable[..., object]) -> None:
    about = f"also exit 1 for these verdicts: {', '.join(OPTIONAL_FAILURES)}"
    add("--fail-on", action="extend", default=[], type=_verdicts, metavar="A,B", help=about)


def _verdicts(text: str) -> list[str]:
    for name in (given := names(text)):
        if name not in OPTIONAL_FAILURES:
            near = suggestion(name, OPTIONAL_FAILURES)
            raise argparse.ArgumentTypeError(
                f"takes {' or '.join(OPTIONAL_FAILURES)}, not {name!r}{near}"
            )
    return given


def configure_pass(add: Callable[..., object]) -> None:
    """Another way to give `--backend`, so the two belong in one exclusive group."""
    about = "an optimiser, from model to model; both models run on the oracle"
    add("--pass", dest="backend", type=_pass, metavar="MODULE:FUNCTION", help=about)


def _pass(text: str) -> str:
    return PASS + text.strip()


def configure_limits(add: Callable[..., object]) -> None:
    add("--max-memory", type=positive(int), metavar="BYTES", help="for one tensor on the oracle")
    add("--max-seconds", type=positive(float), metavar="S", help="give up after so long")


def configure_option(add: Callable[..., object]) -> None:
    about = "of the backend or pass, such as optimization=none; may be repeated"
    add("--option", action="append", default=[], type=_option, metavar="KEY=VALUE", help=about)


def configure_tolerances(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(
        "tolerances", "They are derived for each element, unless --rtol, --atol or --ulps is given."
    ).add_argument
    for flag, unit in {"rtol": "relative", "atol": "absolute", "ulps": "in ULPs"}.items():
        add(f"--{flag}", type=float, metavar="X", help=f"a fixed tolerance, {unit}")
    add("--scale", type=float, metavar="X", help="multiplies every error budget")
    add("--computes-in", metavar="TYPE", help="the backend computes in this narrower float type")
    add("--waive", action="append", metavar="CONVENTION", help="as a report names it; repeatable")


def settings_of(args: argparse.Namespace, stored: "Settings") -> "Settings":
    """The flags of `configure_tolerances`, over stored settings."""
    from refonnx.differential.settings import settings_from

    flags = {field.name: getattr(args, field.name) for field in fields(stored)}
    flags["waive"] = [*stored.waive, *(x for given in args.waive or () for x in given.split(","))]
    try:
        return settings_from(**stored.changed() | {k: x for k, x in flags.items() if x is not None})
    except ValueError as error:
        raise RefOnnxError(str(error)) from error


def _option(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not (equals and key.isidentifier()):
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form KEY=VALUE")
    try:
        options = parse_spec(f"backend[{text}]")[1]
    except RefOnnxError:  # Plain text may hold commas.
        options = {}
    return key, options[key] if options.keys() == {key} else value
