"""Another threshold for a saved model. A version never changes, so this makes a new one."""

import hashlib
from datetime import UTC, datetime

from adclick.evaluation.metrics import Costs
from adclick.registry.card import CARD, FORMAT, Card
from adclick.registry.folder import ModelFolder
from adclick.registry.version import HOLDOUT, PIPELINE, REPORT, Version
from adclick.report.page import with_threshold_notice


def card_with_threshold(version: Version, choice: float | Costs) -> Card:
    """Returns the version's card at another threshold, with its test counted again."""
    from adclick.training.testing import given_threshold  # This loads the libraries of a fit.

    old = version.card
    threshold = given_threshold(choice, old.target.words)
    card = old.replacing(
        threshold=threshold.value,
        threshold_source=threshold.source,
        threshold_note=threshold.note,
        costs=threshold.costs,
    )
    # The folds' scores are not stored, so cross-validation cannot be counted again.
    evaluation = card.evaluate(version.holdout, threshold.value, old.evaluation.method)
    return card.replacing(evaluation=evaluation)


def save_with_threshold(folder: ModelFolder, version: Version, choice: float | Costs) -> Card:
    """Saves the same weights with another threshold as a new version, and does not promote it."""
    from adclick.training.pipeline import pipeline_file

    old = version.card
    card = card_with_threshold(version, choice)
    # The new card has today's format, which an earlier release's pipeline may not fit.
    pipeline = pipeline_file(old.features, old.parameters, old.training.solver)
    with folder.locked():
        name = folder.next_version()
        card = card.replacing(
            format=FORMAT,
            version=name,
            created_at=datetime.now(UTC),
            # Feedback that was new to the old version is new to this one too.
            training=old.training.replacing(learned_until=old.known_until),
            notes=[*old.notes, f"{name} is {old.version}, with another threshold."],
            checksums=old.checksums | {PIPELINE: hashlib.sha256(pipeline).hexdigest()},
        )
        files = {CARD: card.model_dump_json(indent=2).encode() + b"\n", PIPELINE: pipeline}
        holdout = version.read(HOLDOUT)
        if holdout:
            files[HOLDOUT] = holdout
        report = version.read(REPORT)
        if report:
            files[REPORT] = with_threshold_notice(report.decode(), card).encode()
        folder.add(name, files)
    return card
