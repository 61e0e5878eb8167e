"""What all charts share: the rows that they draw, their kinds, and their style.

Users' names never enter an image, where they could not wrap.
"""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from adclick.model.arrays import Bools, Floats
from adclick.text import exact

# Okabe and Ito's colours, which colour-blind readers can tell apart. Markers differ too.
BLUE = "#0072B2"
ORANGE = "#D55E00"
GREY = "#666666"
PERCENTS = FuncFormatter(lambda value, _: f"{exact(100 * value)}%")

STYLE: dict[Any, Any] = {
    "font.size": 10,
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "adclick",
}
MOST_OF_EACH_OUTCOME = 600
_WIDTH_INCHES = 4.4
_HEIGHT_INCHES = 2.7
# A digit is 6.4 points wide. This is its share of a chart's width.
_DIGIT_WIDTH = 6.4 / 72 / _WIDTH_INCHES
_MOST_TICK_INTERVALS = 5
# Matplotlib would write these into each image. With a date, no two reports would be alike.
_NO_METADATA = dict.fromkeys(("Date", "Creator", "Format", "Type"))


class OutcomeStyle(NamedTuple):
    """How the rows of one outcome are drawn."""

    clicked: bool
    colour: str
    marker: str
    line: str


OUTCOME_STYLES = (
    OutcomeStyle(clicked=False, colour=BLUE, marker="o", line="--"),
    OutcomeStyle(clicked=True, colour=ORANGE, marker="^", line="-"),
)

# A legend: each entry's class in the style sheet, and its words.
Keys = Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Points:
    """The training or the test rows. A chart counts all of them, and draws their `sample`."""

    features: pd.DataFrame
    clicked: Bools
    # How many impressions each row stands for.
    weights: Floats

    @cached_property
    def sample(self) -> "Points":
        """Returns a sample of impressions, stratified by outcome so that rare clicks still show."""
        generator = np.random.default_rng(0)
        kept: list[int] = []
        for outcome in (False, True):
            rows = np.flatnonzero(self.clicked == outcome)
            impressions = self.weights[rows]
            total = impressions.sum()
            count = min(round(total), MOST_OF_EACH_OUTCOME)
            if total == len(rows):
                drawn = generator.choice(rows, count, replace=False)
            else:
                # A row that stands for many impressions may be drawn many times.
                drawn = generator.choice(rows, count, p=impressions / total)
            kept += drawn.tolist()
        return Points(self.features.iloc[kept], self.clicked[kept], np.ones(len(kept)))

    @property
    def is_sampled(self) -> bool:
        return bool(len(self.sample.clicked) < self.weights.sum())


@dataclass(frozen=True)
class Plot:
    """An image, whose `source` is a data URL. `across` and `up` name its axes."""

    title: str
    caption: str
    keys: Keys
    source: str
    across: str
    up: str


@dataclass(frozen=True)
class Bar:
    """One bar, whose ends are shares of the chart's width."""

    start: float
    end: float
    text: str
    # Its class in the style sheet.
    kind: str = "plain"


class BarRow(NamedTuple):
    label: str
    bars: Sequence[Bar]


@dataclass(frozen=True)
class Bars:
    """A bar chart, which the page draws in HTML."""

    title: str
    caption: str
    keys: Keys
    rows: Sequence[BarRow]
    # Where a dashed line stands, as a share of the chart's width.
    line: float | None = None


class Cell(NamedTuple):
    text: str
    # How dark it is, from 0 to 1.
    shade: float


class GridRow(NamedTuple):
    label: str
    cells: Sequence[Cell]


@dataclass(frozen=True)
class Grid:
    """A heat map, which the page draws as a table."""

    title: str
    caption: str
    corner: str
    columns: Sequence[str]
    rows: Sequence[GridRow]


Chart = Plot | Bars | Grid


def new_axes() -> Axes:
    """Returns empty axes to draw on. `plot` then turns them into a chart."""
    figure = Figure(figsize=(_WIDTH_INCHES, _HEIGHT_INCHES))
    axes = figure.add_axes((0, 0, 1, 1))
    axes.locator_params(nbins=_MOST_TICK_INTERVALS)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(FuncFormatter(_tick_label))
    return axes


def plot(axes: Axes, title: str, caption: str, across: str, up: str, keys: Keys = ()) -> Plot:
    """Returns what was drawn on the axes as an SVG image, with its words beside it."""
    _make_room_for_labels(axes)
    image = io.BytesIO()
    figure: Any = axes.figure
    figure.savefig(image, format="svg", metadata=_NO_METADATA)
    encoded = base64.b64encode(image.getvalue()).decode()
    return Plot(title, caption, keys, f"data:image/svg+xml;base64,{encoded}", across, up)


def _make_room_for_labels(axes: Axes) -> None:
    """Sets margins by the labels' lengths. An automatic layout would double a report's time."""
    x_label_width = _widest_label(axes.xaxis)
    y_label_width = _widest_label(axes.yaxis)
    # A label on the x axis is centred on its tick, so half of it may stick out at either end.
    overhang = x_label_width / 2
    left = max(y_label_width, overhang)
    width = 1 - left - overhang
    axes.set_position((left, 0.1, width, 0.87))

    locator = axes.xaxis.get_major_locator()
    if isinstance(locator, MaxNLocator):
        labels_that_fit = int(width / x_label_width)
        intervals = max(1, labels_that_fit - 1)
        locator.set_params(nbins=min(_MOST_TICK_INTERVALS, intervals), min_n_ticks=1)


def _widest_label(axis: Axis) -> float:
    """Returns the longest tick label's share of the chart's width, with two digits of padding."""
    ticks = list(axis.get_ticklocs())
    labels = axis.get_major_formatter().format_ticks(ticks)
    longest = max(len(label) for label in labels)
    return _DIGIT_WIDTH * (2 + longest)


def _tick_label(value: float, _position: int) -> str:
    if 1e6 <= abs(value) < 1e12:
        return f"{exact(value / 1e6)}M"
    return exact(value)
