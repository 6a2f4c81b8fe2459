"""The geometry of the report's charts. Places are in percent, from the top left, so that a chart fits any width."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace

MOST_POINTS = 300
Points = Sequence[tuple[float, float]]


@dataclass(frozen=True)
class Series:
    name: str
    points: Points
    colour: int = 0
    is_held_out: bool = False
    best_step: int | None = None


@dataclass(frozen=True)
class Axis:
    """From `low` to `high`, with a tick at each multiple of `step`."""

    low: float
    high: float
    step: float

    def share(self, value: float) -> float:
        return round(100 * ((value - self.low) / (self.high - self.low)), 2)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """Each one's share of the axis, and its label."""
        first, last = math.ceil(self.low / self.step - 1e-6), math.floor(self.high / self.step + 1e-6)
        return [(self.share(at * self.step), self._label(at * self.step)) for at in range(first, last + 1)]

    def _label(self, value: float) -> str:
        if 1e-3 <= self.step < 1e5:
            return f"{value:,.{max(0, -math.floor(math.log10(self.step)))}f}"
        return f"{value:.6g}".replace("e-0", "e-").replace("e+0", "e")


def _round_step(span: float, intervals: int) -> float:
    """The least of 1, 2 or 5 times a power of ten that covers `span` in so many intervals."""
    power = 10.0 ** math.floor(math.log10(span / intervals))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= span / intervals * (1 - 1e-9))


def value_axis(values: Sequence[float]) -> Axis:
    """It starts and ends on a tick."""
    low, high = min(values), max(values)
    if high - low <= max(1e-4 * abs(high), 1e-30):  # a flat line, drawn against 0
        low, high = (min(low, 0), max(high, 0)) if abs(high) > 1e-30 else (0, 1)
    step = _round_step(high - low, 4)
    return Axis(math.floor(low / step + 1e-6) * step, math.ceil(high / step - 1e-6) * step, step)


def _thinned(points: Points) -> Points:
    size = -(-len(points) // MOST_POINTS)
    runs = (points[start : start + size] for start in range(0, len(points), size))
    return [(run[-1][0], statistics.fmean(value for _, value in run)) for run in runs]


class Chart:
    def __init__(self, title: str, series: Sequence[Series]) -> None:
        drawn = [each for each in series if each.points]
        self.title = title
        self.series = [each if each.is_held_out else replace(each, points=_thinned(each.points)) for each in drawn]
        steps, values = zip(*(point for each in self.series for point in each.points), strict=True)
        last = max(*steps, 1)
        self.x, self.y = Axis(0, last, max(1, _round_step(last, 5))), value_axis(values)

    def place(self, step: float, value: float) -> tuple[float, float]:
        return self.x.share(step), round(100 - self.y.share(value), 2)
