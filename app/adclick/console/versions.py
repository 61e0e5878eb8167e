"""The pages on versions: the verdict and report of each, their list, and changes to them."""

import math
from functools import partial
from typing import Any, Literal

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse

from adclick.console import tasks
from adclick.console.loop import has_database
from adclick.console.pages import Form, TheDesk, TheFolder, TheSettings, redirect, render
from adclick.console.tasks import Saved
from adclick.console.work import Desk, Work
from adclick.errors import AdclickError, ModelError
from adclick.library import checked
from adclick.model.inputs import LARGEST_NUMBER, Feature, Numeric
from adclick.model.names import Value
from adclick.registry.card import Card, Definition
from adclick.registry.folder import ModelFolder
from adclick.report.page import for_the_console
from adclick.report.visitor import explain
from adclick.settings import Settings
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


# The versions side by side. Each change to them is confirmed on a page first.

Action = Literal["promote", "trial", "rollback", "retrain"]


@router.get("/versions")
def show_versions(folder: TheFolder) -> Response:
    models: dict[str, Definition | str] = {}
    for version in reversed(folder.versions()):
        try:
            models[version] = folder.load(version).model
        except ModelError as error:
            models[version] = str(error)
    return render("versions.html", models=models, **_standing(folder))


@router.get("/change")
def state_the_consequence(
    folder: TheFolder, action: Action, version: str | None = None
) -> Response:
    standing = _standing(folder)
    if action == "rollback":
        version = standing["way_back"]
        if not version:
            raise ModelError("No version was current before this one, so there is no way back.")
    model = folder.load(version).model
    return render("change.html", action=action, model=model, **standing)


@router.post("/change")
def change(
    form: Form, desk: TheDesk, folder: TheFolder, settings: TheSettings, action: Action
) -> Response:
    if action == "retrain":
        work = _start_retraining(desk, settings, no_promote="no_promote" in form)
        return redirect("work", id=work.id)
    with folder.locked():
        # Otherwise a second click, or an old tab, would do what the page did not state.
        if form.get("seen") != _standing(folder)["seen"]:
            raise AdclickError("The versions have changed since that page was shown. Look again.")
        if action == "rollback":
            folder.rollback()
        elif action == "promote":
            folder.promote(form.get("version", ""))
        else:
            percent = checked("Share", form.get("percent"), float)
            if not 0 < percent < 100:
                raise AdclickError("The share must lie above 0% and below 100%.")
            folder.start_trial(form.get("version", ""), percent / 100)
    return redirect("versions")


def _start_retraining(desk: Desk, settings: Settings, no_promote: bool) -> Work:
    """Starts a retraining, or returns the one that is running already."""
    if not has_database(settings):
        raise AdclickError("Nothing is recorded yet. “Watch” shows how to send feedback.")
    for work in desk.in_hand("retrain"):
        if work.is_running:
            return work
    work = desk.add("retrain", "recorded feedback")
    task = partial(tasks.retrain, settings.models, settings.click_window, no_promote)
    work.start("Retraining", task)
    return work


def _standing(folder: ModelFolder) -> dict[str, Any]:
    """Returns, for a template, the versions that serve now and the one that a rollback leads to.

    A form sends `seen` back, which tells whether those have changed since it was shown.
    """
    current = folder.current()
    trial = folder.trial()
    return {
        "current": folder.readable_card(None),
        "trial": trial,
        "way_back": current if trial else next(reversed(folder.earlier()), None),
        "seen": f"{current} {trial.since.timestamp() if trial else 'alone'}",
    }
