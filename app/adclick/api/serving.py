"""The model that is serving, kept in step with the model folder."""

import logging
import threading
from collections.abc import Iterator

from adclick.api.schemas import Schemas
from adclick.registry.card import Card
from adclick.registry.version import Version
from adclick.serving.watch import FolderState
from adclick.settings import Settings

log = logging.getLogger("adclick")


class Served:
    """All that a request needs of one version, so that no answer mixes two."""

    def __init__(self, card: Card, settings: Settings) -> None:
        self.model = Version(card, settings.models / card.version)
        self.version = card.version
        self.threshold = card.threshold if settings.threshold is None else settings.threshold
        shown = card.rounded()
        self.schemas = Schemas(shown, settings)
        self.shown_card = shown.model_dump_json().encode()


class Serving:
    def __init__(self, settings: Settings, states: Iterator[FolderState]) -> None:
        self._settings, self._states = settings, states
        first = next(states)
        self.now, self.problem = Served(first.card, settings), first.problem

    def follow(self, stopped: threading.Event) -> None:
        """The new model is ready, off the event loop, before the old is dropped."""
        log.info("Serving model %s.", self.now.version)
        for state in self._states:
            if stopped.is_set():
                return
            if state.card != self.now.model.card:
                self.now = Served(state.card, self._settings)
                log.info("Serving model %s.", self.now.version)
            self.problem = state.problem
