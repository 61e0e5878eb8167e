"""The versions that are live: those that the model folder names, or else the last good ones."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from adclick.api.schemas import Schemas
from adclick.errors import ModelError, is_shortage
from adclick.loop.policy.exploration import draw
from adclick.registry.card import Card, Definition
from adclick.registry.folder import ModelFolder, Trial, check_rivals
from adclick.registry.store import open_store
from adclick.registry.version import Version
from adclick.settings import Settings
from adclick.text import percent

log = logging.getLogger("adclick")


@dataclass(frozen=True)
class FolderState:
    card: Definition
    trial: Trial | None = None
    tried: Definition | None = None
    # Why these versions differ from those that the folder names, if they do.
    problem: str | None = None


def folder_states(models: str) -> Iterator[FolderState]:
    """Polls the model folder forever, and yields its state each time. Only the first can raise."""
    folder = ModelFolder(models)
    # The stamp is part of the key, since a folder that was replaced or damaged keeps its name.
    load = lru_cache(2)(lambda version, stamp: folder.load(version).model)

    def card_of(version: str | None) -> Definition:
        return load(*folder.locate(version))

    state = FolderState(card_of(None))
    while True:
        if (found := _look(folder, card_of, state)) != state:
            if found.problem and found.problem != state.problem:
                log.error("%s %s goes on serving.", found.problem, found.card.version)
            state = found
        yield state
        time.sleep(folder.store.poll_seconds)


def _look(
    folder: ModelFolder, card_of: Callable[[str | None], Definition], last: FolderState
) -> FolderState:
    found = last
    try:
        found = FolderState(card_of(None))
        if (trial := folder.trial()) and trial.against == found.card.version:
            check_rivals(tried := card_of(trial.version), found.card)
            found = FolderState(found.card, trial, tried)
    except Exception as error:  # Whatever the folder holds, a good model must go on serving.
        if is_shortage(error.__cause__ or error):
            return last
        return replace(found, problem=str(error) if isinstance(error, ModelError) else repr(error))
    return found


class LiveVersion(Version):
    """All that a request needs of one version, so that no answer mixes two."""

    def __init__(self, state: FolderState, settings: Settings) -> None:
        card = state.card
        super().__init__(card, open_store(settings.models))
        self.threshold = card.threshold if settings.threshold is None else settings.threshold
        shown = card.rounded() if isinstance(card, Card) else card
        self.schemas = Schemas(shown, settings)
        # The first score builds the lookup tables, so it is done before any request.
        self.scorer.score_row(self.schemas.example)
        self.shown_card = shown.model_dump_json().encode()
        self.trial = state.trial
        self.tried = LiveVersion(FolderState(state.tried), settings) if state.tried else None

    def arm(self, request_id: str | None) -> "LiveVersion":
        """Returns the version that answers: this one, or for a share of requests that on trial."""
        if self.trial and self.tried and draw(request_id, b"trial") < self.trial.share:
            return self.tried
        return self

    def request_id(self, visitor: Mapping[str, Any]) -> str | None:
        """Returns the caller's own id, or None where `request_id` is the name of a feature."""
        return None if "request_id" in self.schemas.example else visitor.get("request_id")


class LiveVersions:
    def __init__(self, settings: Settings, states: Iterator[FolderState]) -> None:
        self._settings, self._states = settings, states
        first = next(states)
        self.current, self.problem = LiveVersion(first, settings), first.problem

    def follow(self, stopped: threading.Event) -> None:
        """Follows the folder, off the event loop. A new version is ready before the old goes."""
        self._announce()
        for state in self._states:
            if stopped.is_set():
                return
            if (state.card, state.trial) != (self.current.model, self.current.trial):
                self.current = LiveVersion(state, self._settings)
                self._announce()
            self.problem = state.problem

    def serving(self) -> list[Definition]:
        """Returns the current model, and then any that is on trial."""
        current = self.current
        return [version.model for version in (current, current.tried) if version]

    def _announce(self) -> None:
        trial = self.current.trial
        beside = f", and {trial.version} for {percent(trial.share)} of requests" if trial else ""
        log.info("Serving model %s%s.", self.current.model.version, beside)
