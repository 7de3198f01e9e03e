"""The geometry of the charts. The templates draw it as SVG, and the style sheet colours it."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

from crossplace.service.comparator.error_map import ULPS
from crossplace.service.reporting.tensor_summaries import LEVELS, HeatMap

HEAT_LEGEND = ["exact", *(f"≤ {level:,g}" for level in LEVELS[1:-1]), "more", "not finite"]
FIRST_LEVEL_OVER = LEVELS.index(1.0) + 1
_APART = 28  # pixels between a plot's scale and its row for zero or infinity


@dataclass(frozen=True)
class Heat:
    """Paths are in blocks, and sizes in pixels."""

    columns: int
    rows: int
    width: int
    height: int
    paths: dict[int, str]  # by level
    hatching: str  # over the blocks outside the budget, so that colour is not the only sign
    worst: tuple[str, str]  # where the worst element is, across and down


def heat(plane: HeatMap, worst: Sequence[int]) -> Heat:
    paths: dict[int, str] = defaultdict(str)
    hatching = []
    for y, row in enumerate(plane.rows):
        for digit, alike in groupby(enumerate(row), lambda block: block[1]):
            xs = [x for x, _ in alike]
            paths[int(digit)] += f"M{xs[0]} {y}h{len(xs)}v1h-{len(xs)}z"
            hatching += [f"M{x} {y + 1}l1-1" for x in xs if int(digit) >= FIRST_LEVEL_OVER]
    columns, rows = len(plane.rows[0]), len(plane.rows)
    down, across = [0, 0, *(worst[axis] // size for axis, size in zip(plane.axes, plane.block))][-2:]
    ring = f"{(across + 0.5) / columns:.2%}", f"{(down + 0.5) / rows:.2%}"
    return Heat(columns, rows, min(56 * columns, 512), min(56 * rows, 320), paths, "".join(hatching), ring)


def ulp_bars(counts: Sequence[int]) -> list[tuple[str, int, str]]:
    """Give each bar's name, count and length. The scale is logarithmic, so one element in a million shows."""
    names = ["exact", *(f"≤ {end:,.10g}" for end in ULPS[1:]), "more"]
    longest = math.log1p(max(counts)) or 1.0
    return [(name, count, f"{math.log1p(count) / longest:.1%}") for name, count in zip(names, counts)]


@dataclass(frozen=True)
class Plot:
    """The x axis is linear and the y axis logarithmic. Zero, and NaN or inf, have rows of their own beyond its ends."""

    steps: int
    low: int
    high: int
    has_zero: bool = False
    has_infinity: bool = False
    left, right, top, bottom = 64, 1080, 16, 230

    def x(self, step: int) -> float:
        return round(self.left + (self.right - self.left) * (step + 0.5) / self.steps, 1)

    def y(self, value: float | None) -> float:
        if value is None or not math.isfinite(value):
            return self.top
        if value <= 0:
            return self.bottom
        top, bottom = self.top + _APART * self.has_infinity, self.bottom - _APART * self.has_zero
        share = (math.log10(value) - self.low) / (self.high - self.low)
        return round(bottom - (bottom - top) * min(max(share, 0.0), 1.0), 1)

    def line(self, points: Iterable[tuple[int, float | None]]) -> str:
        return " ".join(f"{self.x(step)},{self.y(value)}" for step, value in points)

    def curve(self, values: Sequence[float]) -> str:
        return self.line(enumerate(values))

    @property
    def levels(self) -> Mapping[str, float]:
        every = math.ceil((self.high - self.low) / 6)
        powers = [power for power in range(self.low, self.high + 1) if power % every == 0]
        levels = {f"{10.0**power:g}" if abs(power) < 4 else f"1e{power}": self.y(10.0**power) for power in powers}
        return levels | ({"0": self.bottom} if self.has_zero else {}) | ({"∞": self.top} if self.has_infinity else {})

    @property
    def ticks(self) -> range:
        return range(0, self.steps, math.ceil(self.steps / 7))


def plot(steps: int, values: Iterable[float | None]) -> Plot:
    figures = [value for value in values if value is not None]
    powers = [math.log10(value) for value in figures if value and math.isfinite(value)] or [0.0]
    low, high = math.floor(min(powers) - 0.1), min(math.ceil(max(powers) + 0.1), 308)
    return Plot(steps, low, high, 0 in figures, not all(map(math.isfinite, figures)))


def dashes(number: int) -> str:
    """The style sheet has five lines. Each further five take their colours, with a dash and one more dot."""
    return "" if number < 5 else "9 3" + " 2 3" * (number // 5 + 1)
