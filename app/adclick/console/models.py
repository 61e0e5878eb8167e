"""The pages of one version: its verdict, a visitor to try, and its report."""

import math

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse

from adclick.console.pages import TheDesk, TheFolder, render
from adclick.console.tasks import Saved
from adclick.errors import AdclickError
from adclick.model.inputs import LARGEST_NUMBER, Feature, Numeric
from adclick.model.names import Value
from adclick.registry.card import Card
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
    loaded = folder.load(version) if version or folder.current() else None
    model = loaded and loaded.model
    if not (loaded and isinstance(model, Card)):
        return render("no_model.html", model=model)
    results = (work.result for work in desk.in_hand("train", "retrain"))
    saved = [one for one in results if isinstance(one, Saved) and one.version == model.version]
    typed = {f.name: request.query_params.get(f"is-{f.name}", _usual(f)) for f in model.features}
    explanation = problem = None
    try:
        explanation = explain(loaded, {f.name: _value(f, typed[f.name]) for f in model.features})
    except AdclickError as error:
        problem = str(error)
    return render(
        "model.html",
        card=model,
        is_current=model.version == folder.current(),
        saved=saved[0] if saved else None,
        typed=typed,
        explanation=explanation,
        problem=problem,
    )


@router.get("/report")
def show_report(folder: TheFolder, version: str | None = None) -> Response:
    return render("report_frame.html", card=folder.load(version).card)


@router.get("/report.html")
def report_file(folder: TheFolder, version: str, download: bool = False) -> Response:
    saved, headers = folder.load(version), {"Content-Security-Policy": _SANDBOX}
    if download:
        headers["Content-Disposition"] = f'attachment; filename="adclick-{saved.card.version}.html"'
    return HTMLResponse(saved.report(), headers=headers)


def _usual(feature: Feature) -> str:
    """Returns what a field holds at first: the median, or the commonest level."""
    if feature.untrained:
        return ""
    if isinstance(feature, Numeric):
        return f"{feature.shown(feature.median):.12g}"
    return next(iter(feature.levels), "")


def _value(feature: Feature, typed: str) -> Value:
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
