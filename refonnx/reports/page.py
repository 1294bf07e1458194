"""Results as one HTML page that needs no other file and no network."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from refonnx.campaigns.baseline import Standing
from refonnx.campaigns.results import Finding, Results
from refonnx.differential.output.explain import percent
from refonnx.differential.output.kinds import KINDS
from refonnx.differential.output.layer_text import short
from refonnx.reports import content, layout, plot
from refonnx.values.text import printable

DECADES = 8  # The bar beside a wrong element is full at this many powers of ten over its tolerance.


@dataclass(frozen=True, slots=True)
class WrongElement:
    index: str
    expected: str
    actual: str
    distance: str
    allowed: str
    excess: str
    bar: float  # from 0 to 1


def as_page(results: Results, standing: Standing | None = None) -> str:
    return template("page.html").render(results=results, standing=standing)


@cache
def template(name: str) -> Any:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("refonnx.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals.update(
        content=content,
        layout=layout,
        kinds=KINDS,
        frame=plot,
        short=short,
        figure=_figure,
        percent=percent,
        discrepancy_of=_discrepancy,
        wrong_elements=_wrong_elements,
    )
    return environment.get_template(name)


def _shown(value: Any) -> Any:
    """Control characters and lone surrogates are spelled out. Our own markup is left alone."""
    if isinstance(value, str) and not hasattr(value, "__html__"):
        return printable(value.expandtabs(4))
    return value


def _discrepancy(finding: Finding) -> dict[str, Any] | None:
    """The culprit's or the region's own, if it failed alone."""
    part = finding.report.get("culprit") or finding.report.get("region") or {}
    return part.get("discrepancy") or finding.report.get("discrepancy")


def _figure(number: float | str | None, digits: int = 2) -> str:
    """JSON spells infinity and NaN as text."""
    return "" if number is None else f"{float(number):.{digits}g}"


def _wrong_elements(discrepancy: dict[str, Any]) -> list[WrongElement]:
    rows = []
    for element in discrepancy["worst"]:
        distance, allowed = float(element["distance"]), float(element["allowed"])
        ratio = distance / allowed if allowed else math.inf
        times = f"{ratio:,.0f}" if 100 <= ratio < 1e7 else f"{ratio:.3g}"
        excess = f"{times}\u00d7" if ratio < math.inf else "" if allowed else "must be exact"
        rows.append(
            WrongElement(
                str(element["index"]),
                *_values(element["expected"], element["actual"]),
                f"{distance:.3g}",
                f"{allowed:.3g}",
                excess,
                min(1, math.log10(max(ratio, 1)) / DECADES),
            )
        )
    return rows


def _values(expected: Any, actual: Any) -> tuple[str, str]:
    """Floats that both fit float32 are not padded with the digits of a float64."""
    floats = [x for x in (expected, actual) if isinstance(x, float)]
    with np.errstate(all="ignore"):
        narrow = all(float(np.float32(x)) == x for x in floats)
    ours, theirs = (
        str(np.float32(x) if narrow and isinstance(x, float) else x) for x in (expected, actual)
    )
    return ours, theirs
