"""Where errors go on a plot: graph order across, and powers of ten upwards."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

WIDTH, HEIGHT = 1200, 380
LEFT, RIGHT, TOP, BOTTOM = 64, 16, 34, 30
MARGIN = 18  # between the powers of ten, and the rows for exact and for infinite errors
MOST_DECADES = 12
HIGHEST = 2  # as a power of ten. All that is larger is drawn with the infinite.


@dataclass(frozen=True, slots=True)
class Series:
    style: str
    label: str
    errors: Sequence[float | None]


@dataclass(frozen=True, slots=True)
class Plot:
    series: Sequence[Series]
    count: int
    low: int  # powers of ten
    high: int
    marked: int | None

    def x(self, at: float) -> float:
        return round(LEFT + (at + 0.5) / self.count * (WIDTH - LEFT - RIGHT), 1)

    def y(self, error: float) -> float:
        top, bottom = TOP + MARGIN, HEIGHT - BOTTOM - MARGIN
        if not 0 < error <= 10.0**self.high:
            return TOP if error else HEIGHT - BOTTOM
        share = (max(math.log10(error), self.low) - self.low) / (self.high - self.low)
        return round(bottom - share * (bottom - top), 1)

    def levels(self) -> list[tuple[float, str]]:
        decades = (
            (self.y(10.0**k), f"1e{k}" if k else "1") for k in range(self.low, self.high + 1)
        )
        return [(self.y(0), "exact"), *decades, (TOP, "beyond")]

    def ticks(self) -> range:
        rough = max(self.count / 10, 1)
        unit = 10 ** math.floor(math.log10(rough))
        return range(0, self.count, next(k * unit for k in (1, 2, 5, 10) if k * unit >= rough))

    def line(self, series: Series) -> str:
        """An SVG path. Exact values, such as shapes, would pull it down between any two layers."""
        points = (f"{self.x(at)} {self.y(x)}" for at, x in enumerate(series.errors) if x)
        return f"M{path}" if (path := "L".join(points)) else ""

    def steps(self, series: Series) -> str:
        """An SVG path with a level for each layer."""
        parts = []
        for error, run in groupby(enumerate(series.errors), key=lambda pair: pair[1]):
            first, *rest = (at for at, _ in run)
            if error:
                start, end = self.x(first - 0.5), self.x([first, *rest][-1] + 0.5)
                parts.append(f"M{start} {self.y(error)}H{end}")
        return "".join(parts)


def plot_of(series: Sequence[Series], marked: int | None) -> Plot:
    powers = [math.log10(x) for each in series for x in each.errors if x and x < math.inf] or [-7]
    high = min(math.floor(max(powers)) + 1, HIGHEST)
    low = min(max(math.floor(min(powers)), high - MOST_DECADES), high - 2)
    shown = [each for each in series if any(x is not None for x in each.errors)]
    return Plot(shown, max(len(series[0].errors), 1), low, high, marked)
