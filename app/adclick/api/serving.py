"""The model that is serving, kept in step with the model folder's `current` pointer."""

import asyncio
import logging
from contextlib import suppress
from pathlib import Path

from adclick.api.schemas import Schemas
from adclick.errors import ModelError
from adclick.files import replace_text
from adclick.registry.card import Card
from adclick.registry.folder import ModelFolder
from adclick.registry.version import CARD, PIPELINE, Model
from adclick.settings import Settings

log = logging.getLogger("adclick")

POLL_SECONDS = 0.25


class Served:
    """All that a request needs of one version, so that no answer mixes two."""

    def __init__(self, model: Model, settings: Settings) -> None:
        self.model = model
        self.version = model.card.version
        self.threshold = model.card.threshold if settings.threshold is None else settings.threshold
        self.schemas = Schemas(model.card, settings)


class Serving:
    def __init__(self, settings: Settings, shared: Path | None) -> None:
        self._settings = settings
        self._folder = ModelFolder(settings.models)
        # With this, a worker that starts while the current version is damaged joins the others.
        self._last_good = shared / CARD if shared else None
        self._loaded: object = None
        self.problem: str | None = None
        try:
            self._load()
        except ModelError:
            if not (self._last_good and self._last_good.exists()):
                raise
            card = Card.model_validate_json(self._last_good.read_bytes())
            self.now = Served(Model(card, settings.models / card.version), settings)

    async def follow(self) -> None:
        """Until cancelled. The new model loads, off the event loop, before the old is dropped."""
        log.info("Serving model %s.", self.now.version)
        while True:
            await asyncio.to_thread(self._refresh)
            await asyncio.sleep(POLL_SECONDS)

    def _refresh(self) -> None:
        before, problem = self.now, None
        try:
            self._load()
        except Exception as error:  # whatever the folder holds, the old model goes on
            problem = str(error) if isinstance(error, ModelError) else repr(error)
            if problem != self.problem:
                log.error("%s %s goes on serving.", problem, before.version)
        if self.now is not before:
            log.info("Serving model %s.", self.now.version)
        self.problem = problem

    def _load(self) -> None:
        path = self._folder.locate()
        # Not the name alone: a folder that was replaced or damaged keeps its name.
        stamp = path, _changed_at(path / CARD), _changed_at(path / PIPELINE)
        if stamp == self._loaded:
            return
        self.now = Served(self._folder.load(path.name), self._settings)
        self._loaded = stamp
        if self._last_good:
            replace_text(self._last_good, self.now.model.card.model_dump_json())


def _changed_at(file: Path) -> int | None:
    with suppress(OSError):
        return file.stat().st_ctime_ns
    return None
