"""The pages on one version: its verdict, a visitor to try, its report and its threshold."""

import math
from collections.abc import Mapping
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse

from adclick.console.pages import Form, TheDesk, TheFolder, redirect, render
from adclick.console.tasks import Saved
from adclick.console.work import Desk
from adclick.errors import AdclickError, option
from adclick.evaluation.metrics import Costs
from adclick.model.inputs import LARGEST_NUMBER, Feature, Numeric
from adclick.model.names import Value
from adclick.options import TrainingOptions
from adclick.registry.card import Card
from adclick.registry.folder import ModelFolder
from adclick.report.page import for_the_console
from adclick.report.visitor import explain
from adclick.text import quoted
from adclick.training.recipe import chosen_by_user, threshold_choice
from adclick.training.threshold import card_with_threshold, save_with_threshold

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
    typed = {}
    for feature in model.features:
        typed[feature.name] = request.query_params.get(f"is-{feature.name}", _usual(feature))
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


@router.get("/threshold")
def try_threshold(request: Request, folder: TheFolder, version: str) -> Response:
    """Shows what a threshold or costs would do, before they are saved."""
    loaded = folder.load(version)
    typed = {name: value for name, value in request.query_params.items() if value}
    proposed = None
    problem = None
    try:
        proposed = card_with_threshold(loaded, _choice(typed))
    except AdclickError as error:
        problem = str(error)
    return render(
        "threshold.html",
        card=loaded.card,
        typed=typed,
        proposed=proposed,
        problem=problem,
        current=folder.current(),
        trial=folder.trial(),
        may_serve=_may_serve(folder, version),
        new_version=folder.next_version(),
    )


@router.post("/threshold")
def save_threshold(form: Form, folder: TheFolder, version: str) -> Response:
    choice = _choice(form)
    loaded = folder.load(version)
    promised = form.get("new_version", "")
    with folder.locked():
        made = folder.readable_card(promised)
        # A second click finds the version that the first one made.
        is_done = (
            isinstance(made, Card)
            and made.parameters == loaded.card.parameters
            and chosen_by_user(made) == choice
            and ("serve" not in form or folder.current() == promised)
        )
        if not is_done:
            cannot_serve = "serve" in form and not _may_serve(folder, version)
            if cannot_serve or promised != folder.next_version():
                raise AdclickError(
                    "The versions have changed since that page was shown, so nothing was saved. "
                    "Look again."
                )
            save_with_threshold(folder, loaded, choice)
            if "serve" in form:
                folder.promote(promised)
    return redirect("model", version=promised, new_threshold="1")


def _may_serve(folder: ModelFolder, version: str) -> bool:
    """Tells whether serving the new version would change the threshold, and nothing else."""
    return version == folder.current() and folder.trial() is None


def _choice(typed: Mapping[str, str]) -> float | Costs:
    """Returns the threshold or the costs in a form, checked as training checks them."""
    amounts: dict[str, Any] = {}
    for name in ("click_value", "impression_cost"):
        if name in typed:
            amounts[name] = _number(typed[name], name)
    threshold = typed.get("threshold")
    if threshold is not None and not 0 <= _number(threshold, "threshold") <= 1:
        raise AdclickError(f"{option('threshold')} takes a number from 0 to 1: 0.3 for 30%.")
    choice = threshold_choice(TrainingOptions(threshold=threshold, **amounts))
    if not isinstance(choice, float | Costs):
        raise AdclickError("Enter a threshold, or the two amounts.")
    return choice


def _number(text: str, name: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise AdclickError(f"{option(name)} takes a number.") from None
