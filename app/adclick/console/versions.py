"""The versions side by side, and the changes to them. Each change is confirmed on a page first."""

from functools import partial
from typing import Any, Literal

from fastapi import APIRouter, Response

from adclick.console import tasks
from adclick.console.loop import has_database
from adclick.console.pages import Form, TheDesk, TheFolder, TheSettings, redirect, render
from adclick.errors import AdclickError, ModelError
from adclick.library import checked
from adclick.registry.card import Definition
from adclick.registry.folder import ModelFolder

router = APIRouter()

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
    if action == "rollback" and not (version := standing["way_back"]):
        raise ModelError("No version was current before this one, so there is no way back.")
    model = folder.load(version).model
    return render("change.html", action=action, model=model, **standing)


@router.post("/change")
def change(
    form: Form, desk: TheDesk, folder: TheFolder, settings: TheSettings, action: Action
) -> Response:
    if action == "retrain":
        if not has_database(settings):
            raise AdclickError("Nothing is recorded yet. “Watch” shows how to send feedback.")
        running = [work for work in desk.in_hand("retrain") if work.is_running]
        work = running[0] if running else desk.add("retrain", "recorded feedback")
        if not running:
            arguments = settings.models, settings.click_window, "no_promote" in form
            work.start("Retraining", partial(tasks.retrain, *arguments))
        return redirect("work", id=work.id)
    with folder.locked():
        # Otherwise a second click, or an old tab, would do what the page did not state.
        if form.get("seen") != _standing(folder)["seen"]:
            raise AdclickError("The versions have changed since that page was shown. Look again.")
        if action == "rollback":
            folder.rollback()
        elif action == "promote":
            folder.promote(form.get("version", ""))
        elif 0 < (percent := checked("Share", form.get("percent"), float)) < 100:
            folder.start_trial(form.get("version", ""), percent / 100)
        else:
            raise AdclickError("The share must lie above 0% and below 100%.")
    return redirect("versions")


def _standing(folder: ModelFolder) -> dict[str, Any]:
    """Returns the versions that serve now, and the one that a rollback leads to."""
    current, trial = folder.current(), folder.trial()
    return {
        "current": folder.readable_card(None),
        "trial": trial,
        "way_back": current if trial else next(reversed(folder.earlier()), None),
        "seen": f"{current} {trial.since.timestamp() if trial else 'alone'}",
    }
