"""The page on the feedback loop: what `/rank` chose, what that won, and what has changed."""

import shlex
import threading
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import matplotlib
import numpy as np
from fastapi import APIRouter, Response
from matplotlib.axes import Axes

from adclick.background import in_background
from adclick.console.first_calls import first_calls
from adclick.console.naming import ad_name
from adclick.console.pages import TheFolder, TheSettings, render_in_parts
from adclick.errors import AdclickError
from adclick.loop.results.figures import PlacementResults, Results
from adclick.loop.results.history import LATEST_ROWS, Count, History, read_history, read_predicted
from adclick.loop.results.period import read_results
from adclick.loop.results.recent import Signs, read_signs
from adclick.loop.results.waiting import Waiting, read_waiting
from adclick.loop.store.database import SQLITE_FILE, Database
from adclick.registry.card import Definition
from adclick.registry.folder import ModelFolder, Trial
from adclick.report import chart
from adclick.scoring.writers import write_table
from adclick.settings import Settings
from adclick.tables.blocks import Cells

router = APIRouter()

# The style sheet has the same colours and marks, for the legend.
_COLOURS = chart.BLUE, chart.ORANGE, "#009E73", "#CC79A7", "#E69F00", chart.GREY
_MARKS = "o^sDvP"
# Matplotlib's style is global, and pages are drawn on several threads.
_drawing = threading.Lock()

_PERIODS = {1: "24 hours", 7: "7 days", 30: "30 days", 90: "90 days", 365: "365 days"}
_ADVICE = {"keep": "Keep", "drop": "Drop", "too_early": "Too early", "ended": "Ended"}
# So many clicks, at such a rate, are a sign of a caller that sends only clicks.
_SUSPICIOUS_CLICKS = 5
_SUSPICIOUS_RATE = 0.95


@dataclass(frozen=True)
class _View:
    """What the page shows of the chosen period and placement."""

    results: Results
    placements: list[PlacementResults]
    # The impressions of `/predict`, which belong to no placement.
    predicted: Count
    # It is empty where several placements are in view, as their ads cannot be compared.
    history: History
    signs: Signs
    waiting: Waiting | None
    waiting_in_trial: Waiting | None

    @property
    def total(self) -> Count:
        counts = self._counts()
        return Count(
            shown=sum(count.shown for count in counts),
            clicks=sum(count.clicks for count in counts),
        )

    @property
    def has_only_clicks(self) -> bool:
        """Tells whether some placement, or `/predict`, has reported hardly anything but clicks."""
        return any(
            count.clicks >= max(_SUSPICIOUS_CLICKS, _SUSPICIOUS_RATE * count.shown)
            for count in self._counts()
        )

    def _counts(self) -> list[Count]:
        ranked = [Count(found.impressions, found.clicks) for found in self.placements]
        return [*ranked, self.predicted]


@router.get("/loop")
def watch(
    folder: TheFolder, settings: TheSettings, days: int = 7, placement: str = "", service: str = ""
) -> Response:
    _check_period(days)
    model = folder.load().model if folder.current() else None
    trial = folder.trial()
    tried = folder.readable_card(trial.version) if trial else None
    return render_in_parts(
        "loop.html",
        partial(_read_figures, settings, model, trial, tried, days, placement),
        model=model,
        lost_trial=None if tried else trial,
        days=days,
        periods=_PERIODS,
        placement=placement,
        choice_of=_choice_of,
        kept_apart=_kept_apart(folder, model) if model else [],
        advice=_ADVICE,
        latest_rows=LATEST_ROWS,
        models=shlex.quote(folder.store.place()),
        calls=first_calls(model, service) if model else None,
    )


def _kept_apart(folder: ModelFolder, model: Definition) -> list[str]:
    """Returns the versions whose feedback is not this model's."""
    others = filter(None, map(folder.readable_card, folder.versions()))
    return [other.version for other in others if other.feedback_key != model.feedback_key]


def _read_figures(
    settings: Settings,
    model: Definition | None,
    trial: Trial | None,
    tried: Definition | None,
    days: int,
    choice: str,
) -> dict[str, Any]:
    """Returns the page's values that come from the database."""
    if not (model and has_database(settings)):  # Showing the page must not create the database.
        return {"view": None, "problem": None}
    try:
        view = _read_view(settings, model, trial, tried, days, choice)
    except AdclickError as error:
        return {"view": None, "problem": str(error)}
    over_time = _over_time(view.history, model)
    return {"view": view, "problem": None, "over_time": over_time}


@router.get("/results.{ending}")
def download_results(
    folder: TheFolder,
    settings: TheSettings,
    ending: Literal["xlsx", "csv"],
    days: int = 7,
    placement: str = "",
) -> Response:
    _check_period(days)
    model = folder.load().model
    rows = []
    if has_database(settings):
        with closing(Database(settings)) as database:
            results = read_results(database, model, settings.click_window, days)
        for found in _chosen(results, placement):
            rows += _rows_of(found, results, model)
    if not rows:
        raise AdclickError("No ad that /rank chose has feedback in this period and placement.")
    name = f"adclick-results-{results.since:%Y-%m-%d}-to-{results.until:%Y-%m-%d}.{ending}"
    return _as_download(rows, name)


def _as_download(rows: list[dict[str, object]], name: str) -> Response:
    """Returns the rows as a file, in the format that its name ends in."""
    header = list(rows[0])
    columns = []
    for heading in header:
        columns.append(Cells([row[heading] for row in rows]))
    with TemporaryDirectory() as scratch:
        file = Path(scratch, name)
        write_table(file, header, [columns])
        content = file.read_bytes()
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return Response(content, headers=headers, media_type="application/octet-stream")


def _rows_of(
    found: PlacementResults, results: Results, model: Definition
) -> list[dict[str, object]]:
    """Returns a row for each ad. It repeats its period and placement, so that it can be sorted."""
    words = model.target.words
    lowest_lift, highest_lift = found.interval or (None, None)
    of_placement = {
        "Placement's gain over random": _gain(found.lift),
        "Gain, 95% from": _gain(lowest_lift),
        "Gain, 95% to": _gain(highest_lift),
        "Gain in": words.many if found.measure == "clicks" else found.measure,
        "From (UTC)": f"{results.since:%Y-%m-%d %H:%M}",
        "To (UTC)": f"{results.until:%Y-%m-%d %H:%M}",
    }
    rows = []
    for ad in found.ads:
        lowest_rate, highest_rate = ad.interval or (None, None)
        of_ad: dict[str, object] = {
            "Placement": found.placement,
            "Ad": ad_name(model, ad.candidate),
            "Advice": _ADVICE[ad.advice],
            "Shown": ad.impressions,
            words.many_heading: ad.clicks,
            words.rate_heading: _rate(ad.clicks / ad.impressions),
            f"{words.rate_heading}, 95% from": _rate(lowest_rate),
            f"{words.rate_heading}, 95% to": _rate(highest_rate),
            "Value": ad.value if found.measure == "value" else None,
            "Share now": round(ad.share, 4),
        }
        rows.append(of_ad | of_placement)
    return rows


def _rate(rate: float | None) -> float | None:
    return None if rate is None else round(rate, 6)


def _gain(lift: float | None) -> float | None:
    return None if lift is None else round(lift - 1, 4)


def _check_period(days: int) -> None:
    if days not in _PERIODS:
        raise AdclickError(f"Choose one of these periods: {', '.join(_PERIODS.values())}.")


def _choice_of(found: PlacementResults) -> str:
    """Returns a placement's value in the menu. The prefix keeps any name apart from having none."""
    return "unnamed" if found.placement is None else f"named-{found.placement}"


def _chosen(results: Results, choice: str) -> list[PlacementResults]:
    """Returns the placement that is chosen in the menu, or all where none is."""
    if not choice:
        return results.placements
    return [found for found in results.placements if _choice_of(found) == choice]


def _read_view(
    settings: Settings,
    model: Definition,
    trial: Trial | None,
    tried: Definition | None,
    days: int,
    choice: str,
) -> _View:
    window = settings.click_window
    with closing(Database(settings)) as database:
        signs = in_background(read_signs, database, model, trial, tried, window)
        results = read_results(database, model, window, days)
        since = results.since.timestamp()
        placements = _chosen(results, choice)
        history = History()
        if len(placements) == 1:
            history = read_history(database, model, since, placements[0].placement)
        waiting_in_trial = None
        if trial:
            waiting_in_trial = read_waiting(database, model, window, trial.since.timestamp())
        return _View(
            results=results,
            placements=placements,
            predicted=Count() if choice else read_predicted(database, model, since),
            history=history,
            waiting=read_waiting(database, model, window),
            waiting_in_trial=waiting_in_trial,
            signs=signs.result(),
        )


def waiting_feedback(settings: Settings, model: Definition) -> Waiting | None:
    """Returns the impressions that a retraining cannot use yet."""
    if not has_database(settings):
        return None
    with closing(Database(settings)) as database:
        return read_waiting(database, model, settings.click_window)


def has_database(settings: Settings) -> bool:
    """Tells whether a database server is named, or else the service has made its SQLite file."""
    return bool(settings.database_url) or (settings.data_dir / SQLITE_FILE).exists()


def _over_time(history: History, model: Definition) -> list[chart.Plot]:
    if len(history.periods) < 2:
        return []
    rates = []
    for period in history.periods:
        rates.append([count.click_rate for count in period.counts])
    shares = [period.shares for period in history.periods]
    rate_heading = model.target.words.rate_heading
    draw = partial(_lines, history, [ad_name(model, ad) for ad in history.ads])
    with _drawing, matplotlib.rc_context(chart.STYLE):
        return [
            draw(rates, rate_heading, "A gap means that the ad was shown too seldom."),
            draw(shares, "Share of the traffic", "How often each ad was chosen."),
        ]


def _lines(
    history: History,
    names: Sequence[str],
    values: Sequence[Sequence[float | None]],
    title: str,
    caption: str,
) -> chart.Plot:
    """Draws a line for each ad. `values` has the shape (periods, ads)."""
    axes = chart.new_axes()
    times = [period.middle for period in history.periods]
    _mark_times(axes, first=times[0], last=times[-1])
    lines = np.array(values, float).T  # None becomes NaN, which leaves a gap.
    for line, colour, mark in zip(lines, _COLOURS, _MARKS, strict=False):
        axes.plot(times, line, color=colour, marker=mark, markersize=4, clip_on=False)
    axes.set_xlim(times[0], times[-1])
    _, top = axes.get_ylim()
    axes.set_ylim(0, 1.05 * top)
    axes.yaxis.set_major_formatter(chart.PERCENTS)
    keys = [(f"ad-{place}", name) for place, name in enumerate(names)]
    return chart.plot(axes, f"{title} over time", caption, "Time (UTC)", title, keys)


def _mark_times(axes: Axes, first: float, last: float) -> None:
    """Puts ticks at the start, the middle and the end of an axis of Unix times."""
    style = _time_format(hours=(last - first) / 3600)
    ticks = np.linspace(first, last, 3)
    labels = [datetime.fromtimestamp(tick, UTC).strftime(style) for tick in ticks]
    axes.set_xticks(ticks, labels)


def _time_format(hours: float) -> str:
    """Returns how to write the ticks of an axis that spans this many hours."""
    if hours > 72:
        return "%d %b"
    if hours > 0.1:
        return "%a %H:%M"
    return "%H:%M:%S"
