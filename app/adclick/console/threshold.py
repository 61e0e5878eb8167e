"""The page that sets a model's threshold or costs. It shows the effect before it saves."""

from collections.abc import Mapping
from typing import Any

from fastapi import APIRouter, Request, Response

from adclick.console.pages import Form, TheFolder, redirect, render
from adclick.errors import AdclickError, option
from adclick.evaluation.metrics import Costs
from adclick.options import TrainingOptions
from adclick.registry.card import Card
from adclick.registry.folder import ModelFolder
from adclick.training.recipe import chosen_by_user, threshold_choice
from adclick.training.threshold import card_with_threshold, save_with_threshold

router = APIRouter()


@router.get("/threshold")
def show_effect(request: Request, folder: TheFolder, version: str) -> Response:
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
def save(form: Form, folder: TheFolder, version: str) -> Response:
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
    if "threshold" in typed and not 0 <= _number(typed["threshold"], "threshold") <= 1:
        raise AdclickError(f"{option('threshold')} takes a number from 0 to 1: 0.3 for 30%.")
    choice = threshold_choice(TrainingOptions(threshold=typed.get("threshold"), **amounts))
    if not isinstance(choice, float | Costs):
        raise AdclickError("Enter a threshold, or the two amounts.")
    return choice


def _number(text: str, name: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise AdclickError(f"{option(name)} takes a number.") from None
