"""Following the model folder: the version to serve, or else the last one that was good."""

import logging
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from adclick.errors import ModelError, is_shortage
from adclick.registry.card import Card
from adclick.registry.folder import ModelFolder
from adclick.registry.version import CARD, PIPELINE

log = logging.getLogger("adclick")

POLL_SECONDS = 0.25


@dataclass(frozen=True)
class FolderState:
    card: Card
    # Why that is not the current version's card.
    problem: str | None = None


def folder_states(models: Path) -> Iterator[FolderState]:
    """The state at each look, without end. Only the first look can raise."""
    folder = ModelFolder(models)
    stamp = _stamp(folder.locate())
    state = FolderState(folder.load(stamp[0]).card)
    while True:
        yield state
        time.sleep(POLL_SECONDS)
        try:
            found = _stamp(folder.locate())
            if found != stamp:
                state, stamp = FolderState(folder.load(found[0]).card), found
            elif state.problem:
                state = FolderState(state.card)
        except Exception as error:  # whatever the folder holds, the old model goes on
            problem = str(error) if isinstance(error, ModelError) else repr(error)
            if problem != state.problem and not is_shortage(error.__cause__ or error):
                log.error("%s %s goes on serving.", problem, state.card.version)
                state = FolderState(state.card, problem)


def _stamp(path: Path) -> tuple[str, list[int]]:
    """Not the name alone: a folder that was replaced or damaged keeps its name."""
    with suppress(OSError):
        return path.name, [(path / file).stat().st_ctime_ns for file in (CARD, PIPELINE)]
    return path.name, []
