"""Following the model folder: the versions to serve, or else the last ones that were good."""

import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

from adclick.errors import ModelError, is_shortage
from adclick.registry.card import Definition
from adclick.registry.folder import ModelFolder
from adclick.registry.trial import Trial, check_rivals

log = logging.getLogger("adclick")


@dataclass(frozen=True)
class FolderState:
    card: Definition
    trial: Trial | None = None
    tried: Definition | None = None
    # Why these are not what the folder names.
    problem: str | None = None


def folder_states(models: str) -> Iterator[FolderState]:
    """The state at each look, without end. Only the first look can raise."""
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
    except Exception as error:  # whatever the folder holds, a good model goes on
        if is_shortage(error.__cause__ or error):
            return last
        return replace(found, problem=str(error) if isinstance(error, ModelError) else repr(error))
    return found
