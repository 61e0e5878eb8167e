"""Saving a fitted model, and deciding whether it takes the current one's place."""

from collections.abc import Callable

from adclick.registry.card import Card
from adclick.registry.folder import ModelFolder
from adclick.registry.version import CARD, REPORT
from adclick.text import listed
from adclick.training.fit import Fitted

# Given the new card, and the current one if any: the reason to keep the current model, or None.
Objection = Callable[[Card, Card | None], str | None]


def publish(
    fitted: Fitted, folder: ModelFolder, object_to: Objection, version: str | None = None
) -> tuple[Card, str | None]:
    """The saved card; and why it was not promoted, where it was not."""
    with folder.locked():
        card = fitted.card(version or folder.next_version())
        texts = {CARD: card.model_dump_json(indent=2) + "\n", REPORT: fitted.report(card)}
        files = fitted.files | {name: text.encode() for name, text in texts.items()}
        with folder.adding(card.version) as draft:
            for name, content in files.items():
                (draft / name).write_bytes(content)
        current = folder.readable_card(None)
        if current and (suspects := card.evaluation.verdict.suspects):
            return card, f"it rests on {listed(list(suspects))}, which gives the outcome away"
        if trial := folder.trial():
            return card, f"{trial.version} is on trial, until `adclick promote` or `rollback`"
        if (objection := object_to(card, current)) is None:
            folder.promote(card.version)
    return card, objection
