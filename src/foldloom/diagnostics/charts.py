"""Describe charts as data in SVG units, for the report's macros to draw."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from foldloom.utils.arrays import Array

# The size of the area inside the axes.
PLOT_WIDTH = 240
PLOT_HEIGHT = 200
ChartSeries = Mapping[str, tuple[Array, Array]]  # x and y, by the name in the legend


@dataclass(frozen=True)
class ChartAxis:
    """Describe a linear axis from `low` to `high`."""

    title: str
    low: float
    high: float
    categories: Sequence[str] = ()  # the labels of the values 0, 1, 2 and so on

    @classmethod
    def from_categories(cls, title: str, categories: Sequence[str]) -> "ChartAxis":
        """Return an axis named `title` on which the value i stands for `categories[i]`."""
        margin = max(len(categories) - 1, 1) * 0.08
        return cls(title, -margin, len(categories) - 1 + margin, categories)

    @classmethod
    def from_values(cls, title: str, *values: Array) -> "ChartAxis":
        """Return an axis named `title` that spans all `values`, with a 3% margin."""
        all_values = np.concatenate(values)
        low = float(all_values.min())
        high = float(all_values.max())
        margin = (high - low) * 0.03 or abs(high) * 0.03 or 1.0
        return cls(title, low - margin, high + margin)

    def normalize_values(self, values: Array) -> Array:
        """Map `values` linearly so that the axis runs from 0 to 1."""
        return np.asarray((values - self.low) / (self.high - self.low))

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """The normalized position and the label of each tick, at round values."""
        if self.categories:  # there is space for three dates
            step_size = max(1, len(self.categories) // 2)
            positions = self.normalize_values(np.arange(len(self.categories))).tolist()
            return list(zip(positions, self.categories, strict=True))[::step_size]
        min_step = (self.high - self.low) / 6
        unit = 10.0 ** math.floor(math.log10(min_step))
        step = next(size * unit for size in (1, 2, 5, 10) if size * unit >= min_step)
        values = np.arange(math.ceil(self.low / step), math.floor(self.high / step) + 1) * step
        labels = [format_compact_number(value, 6) for value in values]
        return list(zip(self.normalize_values(values).tolist(), labels, strict=True))


@dataclass(frozen=True)
class Chart:
    """Describe a line chart or scatter plot of one or more series."""

    title: str
    x: ChartAxis
    y: ChartAxis
    series: ChartSeries
    reference_line: tuple[Array, Array]  # dashed: perfect or chance-level predictions
    style: str = "line"  # or "dots", or "line dots"

    @classmethod
    def create_with_diagonal(
        cls, title: str, x: str, y: str, series: ChartSeries, style: str
    ) -> "Chart":
        """Return a chart of `series` on equal axes named `x` and `y`, with the line y = x."""
        axis = ChartAxis.from_values(x, *(values for pair in series.values() for values in pair))
        limits = np.array([axis.low, axis.high])
        return cls(title, axis, ChartAxis(y, axis.low, axis.high), series, (limits, limits), style)

    def to_svg_points(self, pair: tuple[Array, Array]) -> list[tuple[float, float]]:
        """Convert `pair`, the x and y values of a series, to SVG coordinates."""
        x = self.x.normalize_values(pair[0]) * PLOT_WIDTH
        y = (1 - self.y.normalize_values(pair[1])) * PLOT_HEIGHT
        return list(zip(x.round(1).tolist(), y.round(1).tolist(), strict=True))


def format_compact_number(value: float, digits: int = 3) -> str:
    """Format `value` with `digits` significant digits, such as 0.412, 140 or 21.5k."""
    rounded = float(f"{value + 0.0:.{digits}g}")
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(rounded) >= size:
            return f"{rounded / size:g}{suffix}"
    return f"{rounded:g}"
