"""The pages on one version: its verdict, a visitor to try, and its report."""

import math

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse

from adclick.console.pages import TheDesk, TheFolder, render
from adclick.console.tasks import Saved
from adclick.console.work import Desk
from adclick.errors import AdclickError
from adclick.model.inputs import LARGEST_NUMBER, Feature, Numeric
from adclick.model.names import Value
from adclick.registry.card import Card
from adclick.report.page import for_the_console
from adclick.report.visitor import explain
from adclick.text import quoted

router = APIRouter()

# Anyone may have written a model folder. In a sandbox its page has an origin of its own, so its
# script can neither read the console nor act with the cookie.
_SANDBOX = (
    "sandbox allow-scripts; default-src 'none'; script-src 'unsafe-inline'; "
    "style-src 'unsafe-inline'; img-src data:; form-action 'none'; frame-ancestors 'self'"
)


@router.get("/model")
def show_model(
    request: Request, desk: TheDesk, folder: TheFolder, version: str | None = None
) -> Response:
    loaded = desk.version_to_show(folder, version)
    model = loaded and loaded.model
    if not (loaded and isinstance(model, Card)):
        return render("no_model.html", model=model, folder=folder)
    typed = {
        feature.name: request.query_params.get(f"is-{feature.name}", _usual(feature))
        for feature in model.features
    }
    explanation = None
    problem = None
    try:
        visitor = {feature.name: _value(feature, typed[feature.name]) for feature in model.features}
        explanation = explain(loaded, visitor)
    except AdclickError as error:
        problem = str(error)
    return render(
        "model.html",
        card=model,
        folder=folder,
        is_current=model.version == folder.current(),
        saved=_just_saved(desk, model.version),
        has_new_threshold="new_threshold" in request.query_params,
        current=folder.current(),
        typed=typed,
        explanation=explanation,
        problem=problem,
    )


@router.get("/report")
def show_report(folder: TheFolder, version: str | None = None) -> Response:
    return render("report_frame.html", card=folder.load(version).card)


@router.get("/report.html")
def report_file(folder: TheFolder, version: str, download: bool = False) -> Response:
    saved = folder.load(version)
    headers = {"Content-Security-Policy": _SANDBOX}
    if download:
        headers["Content-Disposition"] = f'attachment; filename="adclick-{saved.card.version}.html"'
        return HTMLResponse(saved.report(), headers=headers)
    return HTMLResponse(for_the_console(saved.report()), headers=headers)


def _just_saved(desk: Desk, version: str) -> Saved | None:
    """Returns what training said of this version, if this console made it lately."""
    for work in desk.in_hand("train", "retrain"):
        if isinstance(work.result, Saved) and work.result.version == version:
            return work.result
    return None


def _usual(feature: Feature) -> str:
    """Returns what a field holds at first: the median, or the commonest level."""
    if feature.untrained:
        return ""
    if isinstance(feature, Numeric):
        return f"{feature.shown(feature.median):.12g}"
    return next(iter(feature.levels), "any")  # Where all levels are pooled, any word scores alike.


def _value(feature: Feature, typed: str) -> Value:
    """Returns what was typed in a feature's field, as the model takes it."""
    if not typed and feature.accepts_null:
        return None
    if feature.kind == "categorical":
        return typed
    try:
        number = float(typed)
    except ValueError:
        number = math.nan
    if not feature.lowest <= number <= LARGEST_NUMBER and number not in feature.unknown_codes:
        least = " of 0 or more" if feature.never_negative else ""
        raise AdclickError(f"{quoted(feature.column)} takes a number{least}.")
    return number
