"""The page on the feedback loop: what `/rank` chose, what that won, and what has changed."""

import json
import shlex
import threading
from collections.abc import Mapping, Sequence
from contextlib import closing
from datetime import UTC, datetime

import matplotlib
import numpy as np
from fastapi import APIRouter, Response

from adclick.console.pages import TheFolder, TheSettings, render
from adclick.errors import AdclickError
from adclick.loop.results.history import DAYS, LATEST_ROWS, History, read_history
from adclick.loop.results.recent import read_recent
from adclick.loop.store.database import SQLITE_FILE, Database
from adclick.model.inputs import Feature, Numeric
from adclick.model.names import Value
from adclick.registry.card import Definition
from adclick.report import chart
from adclick.settings import Settings

router = APIRouter()

# The style sheet has the same colours and marks, for the legend.
_COLOURS = chart.BLUE, chart.ORANGE, "#009E73", "#CC79A7", "#E69F00", chart.GREY
_MARKS = "o^sDvP"
# Matplotlib's style is global, and pages are drawn on several threads.
_drawing = threading.Lock()


@router.get("/loop")
def watch(folder: TheFolder, settings: TheSettings) -> Response:
    model = folder.load().model if folder.current() else None
    trial = folder.trial()
    tried = folder.readable_card(trial.version) if trial else None
    recent = None
    history = History()
    problem = None
    try:
        if model and has_database(settings):  # Showing the page must not create the database.
            with closing(Database(settings)) as database:
                recent = read_recent(database, model, trial, tried, settings.click_window)
                history = read_history(database, model)
    except AdclickError as error:
        problem = str(error)
    return render(
        "loop.html",
        model=model,
        recent=recent,
        history=history,
        over_time=_over_time(history, model.target.words.rate_heading) if model else [],
        problem=problem,
        lost_trial=None if tried else trial,
        ad_name=_ad_name,
        days=DAYS,
        latest_rows=LATEST_ROWS,
        models=shlex.quote(folder.store.place()),
        call=_first_call(model) if model else None,
    )


def has_database(settings: Settings) -> bool:
    """Tells whether a database server is named, or else the service has made its SQLite file."""
    return bool(settings.database_url) or (settings.data_dir / SQLITE_FILE).exists()


def _ad_name(candidate: Mapping[str, Value]) -> str:
    """Names an ad by its values. A number or a very short code gets its feature's name too."""
    return ", ".join(
        value if isinstance(value, str) and len(value) > 2 else f"{name} {value}"
        for name, value in candidate.items()
    )


def _first_call(model: Definition) -> str:
    """Returns a body for `/rank` that this model takes, quoted for a shell."""
    examples = {feature.name: _two_values(feature) for feature in model.features}
    # Only the caller knows which features describe the ad. The last one stands in for them.
    ad_feature = "ad" if "ad" in examples else model.features[-1].name
    candidates = [{ad_feature: value} for value in examples.pop(ad_feature)]
    visitor = {name: values[0] for name, values in examples.items()}
    body = {"visitor": visitor, "candidates": candidates, "shown": True, "request_id": "view-1"}
    return shlex.quote(json.dumps(body, ensure_ascii=False))


def _two_values(feature: Feature) -> Sequence[Value]:
    if isinstance(feature, Numeric):
        rounded = feature.rounded()
        return [rounded.median, rounded.maximum]
    return [*feature.levels, "A", "B"][:2]


def _over_time(history: History, rate_heading: str) -> list[chart.Plot]:
    if len(history.periods) < 2:
        return []
    rates = []
    for period in history.periods:
        rates.append([count.click_rate for count in period.counts])
    shares = [period.shares for period in history.periods]
    with _drawing, matplotlib.rc_context(chart.STYLE):
        return [
            _lines(history, rates, rate_heading, "A gap means that the ad was shown too seldom."),
            _lines(history, shares, "Share of the traffic", "How often each ad was chosen."),
        ]


def _lines(
    history: History, values: Sequence[Sequence[float | None]], title: str, caption: str
) -> chart.Plot:
    """Draws a line for each ad. `values` has the shape (periods, ads)."""
    axes = chart.new_axes()
    times = [period.middle for period in history.periods]
    style = _time_format(hours=(times[-1] - times[0]) / 3600)
    ticks = np.linspace(times[0], times[-1], 3)
    labels = [datetime.fromtimestamp(tick, UTC).strftime(style) for tick in ticks]
    axes.set_xticks(ticks, labels)
    lines = np.array(values, float).T  # None becomes NaN, which leaves a gap.
    for line, colour, mark in zip(lines, _COLOURS, _MARKS, strict=False):
        axes.plot(times, line, color=colour, marker=mark, markersize=4, clip_on=False)
    axes.set_ylim(0, 1.05 * axes.get_ylim()[1])
    axes.yaxis.set_major_formatter(chart.PERCENTS)
    keys = [(f"ad-{place}", _ad_name(ad)) for place, ad in enumerate(history.ads)]
    return chart.plot(axes, f"{title} over time", caption, "Time (UTC)", title, keys)


def _time_format(hours: float) -> str:
    """Returns how to write the ticks of an axis that spans this many hours."""
    if hours > 72:
        return "%d %b"
    if hours > 0.1:
        return "%a %H:%M"
    return "%H:%M:%S"
