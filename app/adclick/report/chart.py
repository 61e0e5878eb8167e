"""What all charts share: the rows that they draw, their kinds, and their style.

Users' names never enter an image, where they could not wrap.
"""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from adclick.model.arrays import Bools, Floats
from adclick.text import exact

# Okabe and Ito's colours, which colour-blind readers can tell apart. Markers differ too.
BLUE, ORANGE, GREY = "#0072B2", "#D55E00", "#666666"
OUTCOMES = ((False, BLUE, "o"), (True, ORANGE, "^"))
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
_WIDTH, _HEIGHT = 4.4, 2.7
_DIGIT = 6.4 / 72 / _WIDTH  # A digit's width, as a share of the chart's.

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
        kept = []
        for rows in (np.flatnonzero(~self.clicked), np.flatnonzero(self.clicked)):
            impressions = self.weights[rows]
            count = min(round(impressions.sum()), MOST_OF_EACH_OUTCOME)
            if impressions.sum() == len(rows):
                kept += generator.choice(rows, count, replace=False).tolist()
            else:
                kept += generator.choice(rows, count, p=impressions / impressions.sum()).tolist()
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
    kind: str = "plain"


@dataclass(frozen=True)
class Bars:
    """A bar chart, which the page draws in HTML."""

    title: str
    caption: str
    keys: Keys
    rows: Sequence[tuple[str, Sequence[Bar]]]
    # Where a dashed line stands.
    line: float | None = None


@dataclass(frozen=True)
class Grid:
    """A heat map, which the page draws as a table."""

    title: str
    caption: str
    corner: str
    columns: Sequence[str]
    # Each row's name, and its cells: the text, and how dark it is shaded from 0 to 1.
    rows: Sequence[tuple[str, Sequence[tuple[str, float]]]]


Chart = Plot | Bars | Grid


def new_axes() -> Axes:
    axes = Figure(figsize=(_WIDTH, _HEIGHT)).add_axes((0, 0, 1, 1))
    axes.locator_params(nbins=5)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(FuncFormatter(_tick))
    return axes


def plot(axes: Axes, title: str, caption: str, across: str, up: str, keys: Keys = ()) -> Plot:
    # Margins follow the labels' lengths: an automatic layout would double a report's time.
    widest_across, widest_up = (
        _DIGIT
        * (2 + max(map(len, axis.get_major_formatter().format_ticks([*axis.get_ticklocs()]))))
        for axis in (axes.xaxis, axes.yaxis)
    )
    left = max(widest_up, widest_across / 2)
    width = 1 - left - widest_across / 2
    axes.set_position((left, 0.1, width, 0.87))
    if isinstance(locator := axes.xaxis.get_major_locator(), MaxNLocator):
        locator.set_params(nbins=min(5, max(1, int(width / widest_across) - 1)), min_n_ticks=1)
    image = io.BytesIO()
    canvas: Any = axes.figure
    canvas.savefig(
        image, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
    )
    source = f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"
    return Plot(title, caption, keys, source, across, up)


def _tick(value: float, place: int) -> str:
    return f"{exact(value / 1e6)}M" if 1e6 <= abs(value) < 1e12 else exact(value)
