"""Saving a fitted model, and deciding whether it takes the current one's place."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime

from adclick.registry.card import Card
from adclick.registry.folder import ModelFolder
from adclick.registry.version import write_version
from adclick.report.page import render_report
from adclick.report.sample import Points
from adclick.training.fit import Fitted

# Given the current model's card, if any: the reason to keep that model, or None.
Objection = Callable[[Card | None], str | None]


@dataclass(frozen=True)
class Published:
    card: Card
    # Why the version was saved but not promoted.
    objection: str | None


def publish(
    fitted: Fitted, folder: ModelFolder, object_to: Objection, version: str | None = None
) -> Published:
    table, split = fitted.table, fitted.split
    train, test = (
        Points.sample(table.features, table.clicked, r) for r in (split.train, split.test)
    )
    with folder.locked():
        version = version or folder.next_version()
        card = fitted.card.model_copy(update={"version": version, "created_at": datetime.now(UTC)})
        report = render_report(card, fitted.holdout, train, test)
        with folder.adding(version) as draft:
            card = write_version(draft, card, fitted.pipeline, fitted.holdout, report)
        objection = object_to(folder.readable_card(None))
        if objection is None:
            folder.promote(version)
    return Published(card, objection)
