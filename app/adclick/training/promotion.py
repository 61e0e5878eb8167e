"""Saving a trained model, and every rule on whether it takes the current one's place."""

import tempfile
from dataclasses import replace

from adclick.errors import ModelError, command, feature_called, option
from adclick.model.names import column_key
from adclick.registry.card import CARD, Card, Definition
from adclick.registry.folder import ModelFolder, Trial
from adclick.registry.version import REPORT
from adclick.text import listed, percent, quoted
from adclick.training.fit import Trained


def publish(
    trained: Trained,
    folder: ModelFolder,
    promote: bool,
    version: str | None = None,
    unproven: float = 0,
) -> Trained:
    """Saves the model, promotes it unless a rule objects, and returns it with any objection.

    `unproven` is the share of visitors of a kind that the feedback never covered.
    If the store fails, the error says where the model is, so that the training is not lost.
    """
    name = version
    is_stored = False
    try:
        with folder.locked():
            name = name or folder.next_version()
            saved = _named(trained, name)
            objection = _objection(saved, folder, promote, unproven)
            folder.add(name, _files(saved))
            is_stored = True
            card = saved.card.replacing(namespace=folder.namespace())
            if objection is None:
                folder.promote(name)
    except ModelError as error:
        if is_stored:
            outcome = (
                f"The model is saved as {name}. See {command('versions')} for the current one."
            )
        else:
            outcome = _rescue(_named(trained, name or "v1"))
        raise ModelError(f"{error} {outcome}") from error
    return replace(saved, card=card, objection=objection)


def _named(trained: Trained, version: str) -> Trained:
    return replace(trained, card=trained.card.model_copy(update={"version": version}))


def _files(trained: Trained) -> dict[str, bytes]:
    """Returns all the files of the model's version, by name."""
    card = trained.card.model_dump_json(indent=2) + "\n"
    return trained.files | {CARD: card.encode(), REPORT: trained.report().encode()}


def _rescue(trained: Trained) -> str:
    """Saves the model in a new model folder on this machine, and returns a sentence on where."""
    version = trained.card.version
    try:
        spare = ModelFolder(tempfile.mkdtemp(prefix="adclick-rescued-"))
        spare.add(version, _files(trained))
    except (OSError, ModelError):
        return "The trained model could not be kept in the temporary folder either."
    return (
        f"The trained model is kept in {spare.store.place(version)}. If that folder has gone with "
        "its container, run the command again once the store works."
    )


def _objection(trained: Trained, folder: ModelFolder, promote: bool, unproven: float) -> str | None:
    """Returns the first reason not to promote the model, or None if there is none."""
    new = trained.card
    current = folder.readable_card(None)
    verdict = new.evaluation.verdict
    builds_on = new.training.builds_on
    if current and new.is_generated and not current.is_generated:
        return f"it learned from generated data, and {current.version} is your own"
    if current and current.is_generated and not builds_on:
        current = None  # Generated data only holds the place until there is a first model.
    if current and verdict.suspects:
        gives = "gives" if len(verdict.suspects) == 1 else "give"
        return f"it rests on {listed(list(verdict.suspects))}, which {gives} the outcome away"
    trial = folder.trial()
    if trial:
        return f"{trial.version} is on trial, until {command('promote')} or {command('rollback')}"
    if not promote:
        return f"{option('no_promote')} was given"
    if builds_on and builds_on != folder.current():
        return f"{builds_on} stopped being the current model while this one was trained"
    if current is None:
        return None
    if new.contract != current.contract:
        return f"it would break the callers of {current.version}, which {_difference(current, new)}"
    if unproven:
        return (
            f"{percent(unproven)} of the recorded visitors are of a kind that never gets "
            "feedback, so it is unproven for them. Show the ad where `show` is 1, which "
            "takes in a few of them, send their feedback too, and retrain"
        )
    if not isinstance(current, Card) and verdict.result != "worse":
        return None  # Any model answers more than a blank version does.
    if builds_on and trained.previous:
        result = trained.previous.comparison.result
        yardstick = trained.previous.version
    else:
        result = verdict.result
        yardstick = f"the {new.target.words.rate}"
    return None if result == "better" else f"it is not shown to be better than {yardstick}"


def retraining_rule(current: Definition, trial: Trial | None) -> str:
    """Returns, for people, what `_objection` will ask of a retraining of the current version."""
    if trial:
        return f"It is saved but not promoted, since {trial.version} is on trial."
    if not isinstance(current, Card):
        return (
            f"{current.version} is blank, so the new version becomes current even if it is not "
            "shown to be better. It is held back only if it does worse than the "
            f"{current.target.words.rate} alone, or if a feature gives the outcome away."
        )
    return (
        f"It becomes current only if it is shown to be better than {current.version} on the latest "
        "feedback, by more than chance explains. It is held back even then if a feature gives the "
        "outcome away, or if some kind of visitor never gets feedback."
    )


def _difference(current: Definition, new: Definition) -> str:
    """Returns how the current model's contract differs from the new one's, as a phrase."""
    if _kinds_by_name(current) != _kinds_by_name(new):
        taken = []
        for feature in current.features:
            name = feature_called(feature.name, feature.column)
            taken.append(f"{name} ({feature.kind})")
        return f"takes other features: {', '.join(sorted(taken))}"
    if column_key(current.target.column) != column_key(new.target.column):
        return f"predicts another target, {quoted(current.target.column)}"
    return "counts another value of the target as the outcome"


def _kinds_by_name(model: Definition) -> dict[str, str]:
    return {feature.name: feature.kind for feature in model.features}
