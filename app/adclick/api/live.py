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
from adclick.loop.policy.choosing import draw
from adclick.loop.policy.offers import Offers
from adclick.registry.card import Card, Definition
from adclick.registry.folder import ModelFolder, Trial, check_rivals
from adclick.registry.store import open_store
from adclick.registry.version import Version
from adclick.settings import Settings
from adclick.text import percent

log = logging.getLogger("adclick")


@dataclass(frozen=True)
class FolderState:
    """The current version's card, and any trial with the card of the version that it tries."""

    card: Definition
    trial: Trial | None = None
    tried: Definition | None = None
    # Why these versions differ from those that the folder names, if they do.
    problem: str | None = None


def folder_states(models: str) -> Iterator[FolderState]:
    """Polls the model folder forever, and yields its state each time. Only the first can raise."""
    folder = ModelFolder(models)

    # The stamp is part of the key, since a folder that was replaced or damaged keeps its name.
    @lru_cache(2)
    def load(version: str, stamp: object) -> Definition:
        return folder.load(version).model

    def card_of(version: str | None) -> Definition:
        """Returns a version's card. None stands for the current version."""
        found = folder.locate(version)
        return load(found.version, found.stamp)

    state = FolderState(card_of(None))
    while True:
        found = _read_state(folder, card_of, state)
        if found.problem and found.problem != state.problem:
            log.error("%s %s goes on serving.", found.problem, found.card.version)
        # An unchanged state stays the same object, so that it is not sent to the workers again.
        if found != state:
            state = found
        yield state
        time.sleep(folder.store.poll_seconds)


def _read_state(
    folder: ModelFolder, card_of: Callable[[str | None], Definition], last: FolderState
) -> FolderState:
    """Returns as much of the folder's state as loads, or else the last state, with the problem."""
    found = last
    try:
        found = FolderState(card_of(None))
        trial = folder.trial()
        if trial and trial.against == found.card.version:
            tried = card_of(trial.version)
            check_rivals(tried, found.card)
            found = FolderState(found.card, trial, tried)
    except Exception as error:  # Whatever the folder holds, a good model must go on serving.
        if is_shortage(error.__cause__ or error):
            return last
        problem = str(error) if isinstance(error, ModelError) else repr(error)
        return replace(found, problem=problem)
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
        self.offers = Offers(card, self.scorer)
        # By feature, for those that have any.
        self.unknown_codes = {
            feature.name: feature.unknown_codes
            for feature in card.features
            if feature.kind == "numeric" and feature.unknown_codes
        }
        self.trial = state.trial
        self.tried: LiveVersion | None = None
        if state.tried:
            self.tried = LiveVersion(FolderState(state.tried), settings)

    def arm(self, key: str | None) -> "LiveVersion":
        """Returns the version that answers: this one, or for a share of requests that on trial."""
        if not (self.trial and self.tried):
            return self
        if key is not None:
            # Otherwise the same people would get the tried version of every trial.
            key = f"{self.trial.version}\n{key}"
        return self.tried if draw(key, b"trial") < self.trial.share else self

    def request_id(self, visitor: Mapping[str, Any]) -> str | None:
        """Returns the caller's own id, or None where `request_id` is the name of a feature."""
        if "request_id" in self.schemas.example:
            return None
        return visitor.get("request_id")

    def visitor_id(self, visitor: Mapping[str, Any]) -> str | None:
        """Returns the person's id, or None where `visitor_id` is the name of a feature."""
        if "visitor_id" in self.schemas.example:
            return None
        return visitor.get("visitor_id")

    def trial_key(self, visitor: Mapping[str, Any]) -> str | None:
        """Returns what decides the arm: the person, or else the request."""
        return self.visitor_id(visitor) or self.request_id(visitor)


class LiveVersions:
    """The version that serves now, which a thread replaces as the model folder changes."""

    def __init__(self, settings: Settings, states: Iterator[FolderState]) -> None:
        self._settings = settings
        self._states = states
        first = next(states)
        self.current = LiveVersion(first, settings)
        self.problem = first.problem

    def follow(self, stopped: threading.Event) -> None:
        """Follows the folder, off the event loop. A new version is ready before the old goes."""
        self._announce()
        for state in self._states:
            if stopped.is_set():
                return
            if state.card != self.current.model or state.trial != self.current.trial:
                self.current = LiveVersion(state, self._settings)
                self._announce()
            self.problem = state.problem

    def serving(self) -> list[Definition]:
        """Returns the current model, and then any that is on trial."""
        current = self.current
        if current.tried:
            return [current.model, current.tried.model]
        return [current.model]

    def _announce(self) -> None:
        trial = self.current.trial
        beside = f", and {trial.version} for {percent(trial.share)} of requests" if trial else ""
        log.info("Serving model %s%s.", self.current.model.version, beside)
