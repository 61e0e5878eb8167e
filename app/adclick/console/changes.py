"""The versions side by side, and changes to the one that serves.

A page states each change first, and another says what came of it.
"""

from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Literal

from fastapi import APIRouter, Response

from adclick.console import naming, tasks
from adclick.console.loop import has_database, waiting_feedback
from adclick.console.pages import (
    Form,
    TheDesk,
    TheFolder,
    TheSettings,
    redirect,
    render,
    render_in_parts,
)
from adclick.console.work import Change, Desk, Work
from adclick.errors import AdclickError, ModelError
from adclick.library import checked
from adclick.loop.results.arms import read_arms
from adclick.loop.results.trials import Arms
from adclick.loop.results.waiting import end_of_wait
from adclick.loop.store.database import LONG_PATIENCE, Database
from adclick.loop.store.settled import settled_until
from adclick.registry.card import Definition
from adclick.registry.folder import EndedTrial, ModelFolder, Trial
from adclick.settings import Settings
from adclick.text import percent
from adclick.training.promotion import retraining_rule

router = APIRouter()

Action = Literal["promote", "trial", "rollback", "retrain"]


@dataclass(frozen=True)
class Standing:
    """The versions that serve now, and the one that a rollback leads to."""

    current: Definition | None
    trial: Trial | None
    way_back: str | None
    # A form sends this back, which tells whether any of those has changed since it was shown.
    fingerprint: str


def _standing(folder: ModelFolder) -> Standing:
    current = folder.current()
    trial = folder.trial()
    if trial:
        way_back = current  # A rollback only ends the trial.
        fingerprint = f"{current} {way_back} {trial.since.timestamp()}"
    else:
        earlier = folder.earlier()
        way_back = earlier[-1] if earlier else None
        fingerprint = f"{current} {way_back} alone"
    return Standing(folder.readable_card(None), trial, way_back, fingerprint)


@router.get("/versions")
def show_versions(desk: TheDesk, folder: TheFolder, done: bool = False) -> Response:
    # A version that does not load has the reason in its place.
    models: dict[str, Definition | str] = {}
    contrasts = {}
    older: list[Definition] = []
    for version in folder.versions():
        try:
            model = folder.load(version).model
        except ModelError as error:
            models[version] = str(error)
            continue
        models[version] = model
        contrasts[version] = naming.contrast(model, older)
        older.append(model)
    standing = _standing(folder)
    return render(
        "versions.html",
        models=models,
        contrasts=contrasts,
        current_name=folder.current(),
        ended_trials=folder.ended_trials(),
        change=_change_in_force(desk, standing) if done else None,
        **vars(standing),
    )


def _change_in_force(desk: Desk, standing: Standing) -> Change | None:
    """Returns this console's last change, unless the versions have changed again since."""
    last = desk.last_change
    if last and last.fingerprint == standing.fingerprint:
        return last
    return None


@router.get("/change")
def state_the_consequence(
    folder: TheFolder, settings: TheSettings, action: Action, version: str | None = None
) -> Response:
    standing = _standing(folder)
    if action == "retrain":
        version = None  # Only the current version can be retrained.
    elif action == "rollback":
        version = standing.way_back
        if not version:
            raise ModelError("No version was current before this one, so there is no way back.")
    model = folder.load(version).model
    _refuse_generated(model, standing)
    rule = retraining_rule(model, standing.trial)
    waiting = waiting_feedback(settings, model) if action == "retrain" else None
    return render(
        "change.html", action=action, model=model, rule=rule, waiting=waiting, **vars(standing)
    )


def _refuse_generated(model: Definition, standing: Standing) -> None:
    """Refuses to give a model of generated data the requests that the user's own answers."""
    current = standing.current
    if model.is_generated and current and not current.is_generated:
        raise ModelError(
            f"{model.version} learned from generated data, so it cannot take the place of "
            f"{current.version}."
        )


@router.post("/change")
def change(
    form: Form, desk: TheDesk, folder: TheFolder, settings: TheSettings, action: Action
) -> Response:
    with folder.locked():
        standing = _standing(folder)
        asked = {**form, "action": action}
        last = _change_in_force(desk, standing)
        is_second_click = last and last.form == asked
        if is_second_click:
            return redirect("versions", done="1")
        # Otherwise an old tab would do what its page did not state.
        if form.get("seen") != standing.fingerprint:
            raise AdclickError(
                "The versions have changed since that page was shown, so nothing was changed now. "
                f"The current version is {folder.current()}."
            )
        if action == "retrain":
            work = _start_retraining(desk, folder, settings, no_promote="no_promote" in form)
            return redirect("work", id=work.id)
        if action != "rollback":
            _refuse_generated(folder.load(form.get("version")).model, standing)
        if action == "trial":
            result = _start_trial(folder, form)
        else:
            result = _switch(folder, action, form.get("version", ""))
            desk.followed = None  # Model and Score then show the version that now serves.
        after = _standing(folder)
        desk.last_change = Change(asked, after.fingerprint, result, ended_trial=standing.trial)
    return redirect("versions", done="1")


def _switch(folder: ModelFolder, action: Action, version: str) -> str:
    """Promotes or rolls back, and returns the result in words."""
    before = folder.current()
    if action == "promote":
        folder.promote(version)
    else:
        version = folder.rollback()
    name = naming.version_name(folder.load(version).model)
    if version == before:
        return f"{name} stays the current version, and gets every request."
    if action == "rollback":
        return f"Rolled back from {before}. {name} is the current version again."
    return f"{name} is now the current version. Running services switch within 2 seconds."


def _start_trial(folder: ModelFolder, form: dict[str, str]) -> str:
    """Starts a trial, and returns the result in words."""
    in_percent = checked("Share", form.get("percent"), float)
    if not 0 < in_percent < 100:
        raise AdclickError("The share must lie above 0% and below 100%.")
    trial = folder.start_trial(form.get("version", ""), in_percent / 100)
    return f"The trial of {trial.version} has started, on {percent(trial.share)} of the requests."


def _start_retraining(
    desk: Desk, folder: ModelFolder, settings: Settings, no_promote: bool
) -> Work:
    """Starts a retraining, or returns the one that is running already."""
    if not has_database(settings):
        raise AdclickError("Nothing is recorded yet. “Watch” shows how to send feedback.")
    for work in desk.in_hand("retrain"):
        if work.is_running:
            return work
    work = desk.add("retrain", "recorded feedback")
    task = partial(tasks.retrain, settings.models, settings.click_window, no_promote)
    # The job needs the folder's lock to save, so the caller must not wait for it.
    work.start("Retraining", task, partial(desk.follow, folder), patience=0)
    return work


@router.get("/trial")
def show_ended_trial(folder: TheFolder, settings: TheSettings, since: str) -> Response:
    trial = _ended_trial(folder, since)
    tried = folder.readable_card(trial.version)

    def read() -> dict[str, object]:
        try:
            arms, waiting = _read_arms(trial, folder, settings)
        except AdclickError as error:
            return {"arms": None, "problem": str(error)}
        return {"arms": arms, "waiting": waiting}

    return render_in_parts("ended_trial.html", read, trial=trial, tried=tried)


def _ended_trial(folder: ModelFolder, since: str) -> EndedTrial:
    for trial in folder.ended_trials():
        if trial.since.isoformat() == since:
            return trial
    raise AdclickError("The model folder has no record of that trial.")


def _read_arms(
    trial: EndedTrial, folder: ModelFolder, settings: Settings
) -> tuple[Arms, str | None]:
    """Compares the arms as far as their rows have settled, and says when the last ones will."""
    current = folder.readable_card(trial.against)
    tried = folder.readable_card(trial.version)
    if not (current and tried):
        lost = trial.version if current else trial.against
        raise AdclickError(f"{lost} is deleted or damaged, so the two cannot be compared.")
    if not has_database(settings):
        raise AdclickError("Nothing was recorded, so the two cannot be compared.")
    with closing(Database(settings)) as database:
        now = database.now()
        with database.transaction(patience=LONG_PATIENCE) as connection:
            settled_by = settled_until(connection, current, now, settings.click_window)
            end = trial.until.timestamp()
            arms = read_arms(connection, trial, current, tried, min(settled_by, end))
    if settled_by >= end:
        return arms, None
    wait = now - settled_by
    return arms, end_of_wait(end + wait, now)
