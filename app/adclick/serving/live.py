"""The version that is live, kept in step with the model folder."""

import logging
import threading
from collections.abc import Iterator

from adclick.registry.card import Card
from adclick.registry.version import Version
from adclick.serving.schemas import Schemas
from adclick.serving.watch import FolderState
from adclick.settings import Settings

log = logging.getLogger("adclick")


class LiveVersion(Version):
    """All that a request needs of one version, so that no answer mixes two."""

    def __init__(self, card: Card, settings: Settings) -> None:
        super().__init__(card, settings.models / card.version)
        self.threshold = card.threshold if settings.threshold is None else settings.threshold
        shown = card.rounded()
        self.schemas = Schemas(shown, settings)
        self.shown_card = shown.model_dump_json().encode()


class LiveVersions:
    def __init__(self, settings: Settings, states: Iterator[FolderState]) -> None:
        self._settings, self._states = settings, states
        first = next(states)
        self.current, self.problem = LiveVersion(first.card, settings), first.problem

    def follow(self, stopped: threading.Event) -> None:
        """The new version is ready, off the event loop, before the old is dropped."""
        log.info("Serving model %s.", self.current.card.version)
        for state in self._states:
            if stopped.is_set():
                return
            if state.card != self.current.card:
                self.current = LiveVersion(state.card, self._settings)
                log.info("Serving model %s.", state.card.version)
            self.problem = state.problem
