"""What all charts share: size, colours, and the way to an SVG image."""

import base64
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from adclick.text import figure, percent

# Okabe and Ito's colours, which colour-blind readers can tell apart. Markers differ too.
BLUE, ORANGE, GREY = "#0072B2", "#D55E00", "#666666"
OUTCOMES = ((False, "Did not click", BLUE, "o"), (True, "Clicked", ORANGE, "^"))
PERCENTS = FuncFormatter(lambda value, _: percent(value))
FIGURES = FuncFormatter(lambda value, _: figure(value, 6))

_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.framealpha": 0.9,
    "svg.fonttype": "none",  # the browser has fonts for every script
    "svg.hashsalt": "adclick",
    "text.parse_math": False,  # or a column called $a$ is set as a formula
}


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    source: str


@contextmanager
def chart_style() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def new_axes(x_label: str = "", y_label: str = "", height: float = 3.2, left: float = 0.17) -> Axes:
    # Fixed margins: an automatic layout would double the time that a report takes.
    canvas = Figure(figsize=(5, height))
    bottom = 0.5 / height
    axes = canvas.add_axes((left, bottom, 0.96 - left, 1 - bottom - 0.1 / height))
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.locator_params(nbins=5)
    axes.xaxis.set_major_formatter(FIGURES)
    axes.yaxis.set_major_formatter(FIGURES)
    return axes


def finish(axes: Axes, title: str, caption: str) -> Chart:
    image = io.BytesIO()
    canvas: Any = axes.figure
    canvas.savefig(
        image, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
    )
    return Chart(
        title, caption, f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"
    )
