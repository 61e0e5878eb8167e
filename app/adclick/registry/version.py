"""The files of one version: writing them, and loading them with every check."""

import hashlib
import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import Any

import joblib
import numpy as np

from adclick.errors import ModelError, is_shortage
from adclick.evaluation.metrics import Evaluation
from adclick.evaluation.scores import Scores
from adclick.files import checksum
from adclick.model.scorer import Scorer
from adclick.registry.card import FORMAT, Card
from adclick.registry.folding import fold

CARD, PIPELINE, HOLDOUT, REPORT = "model.json", "pipeline.joblib", "holdout.npz", "report.html"


class Version:
    """A version that is ready to score."""

    def __init__(self, card: Card, path: Path) -> None:
        self.card = card
        self.path = path
        self.scorer = Scorer(card.features, card.parameters)

    def evaluation_at(self, threshold: float) -> Evaluation:
        stored = self.card.evaluation
        if threshold == stored.threshold:
            return stored
        evaluation = self.card.evaluate(self._holdout, threshold, stored.method)
        return evaluation.model_copy(update={"cross_validation": stored.cross_validation})

    @cached_property
    def _holdout(self) -> Scores:
        with _reading(self.path), np.load(_verified(self.path, self.card, HOLDOUT)) as arrays:
            clicked, rate = arrays["labels"], self.card.training.negative_sample_rate
            weights = np.where(clicked, 1, 1 / rate)
            return Scores(arrays["scores"], clicked, weights, arrays.get("groups"))


def library_versions() -> dict[str, str]:
    return {name: metadata.version(name) for name in ("adclick", "scikit-learn", "numpy", "joblib")}


def write_version(path: Path, card: Card, pipeline: Any, holdout: Scores, report: str) -> Card:
    joblib.dump(pipeline, path / PIPELINE)
    arrays: dict[str, Any] = {"scores": holdout.probabilities, "labels": holdout.clicked}
    if holdout.groups is not None:
        arrays["groups"] = holdout.groups
    np.savez(path / HOLDOUT, **arrays)
    checksums = {name: checksum(path / name) for name in (PIPELINE, HOLDOUT)}
    card = card.model_copy(update={"checksums": checksums})
    (path / CARD).write_text(card.model_dump_json(indent=2) + "\n", encoding="utf-8")
    (path / REPORT).write_text(report, encoding="utf-8")
    return card


def read_card(path: Path) -> Card:
    with _reading(path):
        document = json.loads((path / CARD).read_bytes())
        if document["format"] > FORMAT:
            raise ModelError(
                f"Model {path.name} has format {document['format']}, newer than the format "
                f"{FORMAT} that this adclick reads. Upgrade adclick, or run `adclick rollback`."
            )
        # The folder's name is the version's, also where it was copied under another.
        return Card.model_validate({**document, "version": path.name})


def check_version(path: Path) -> Card:
    """The card of a version whose pipeline is whole, without the wait for scikit-learn."""
    card = read_card(path)
    with _reading(path):
        _verified(path, card, PIPELINE)
    return card


def load_version(path: Path) -> Version:
    card = read_card(path)
    with _reading(path):
        pickled = _verified(path, card, PIPELINE)
        # A pickle is only good in the libraries that wrote it. Elsewhere the card's copy serves.
        native = all(card.libraries[n] == metadata.version(n) for n in ("scikit-learn", "numpy"))
        if native and fold(joblib.load(pickled)) != card.parameters:
            raise _damaged(path, f"{CARD} and {PIPELINE} hold different weights")
        return Version(card, path)


def _verified(path: Path, card: Card, name: str) -> io.BytesIO:
    content = (path / name).read_bytes()
    if hashlib.sha256(content).hexdigest() != card.checksums[name]:
        raise _damaged(path, f"{name} does not match its checksum")
    return io.BytesIO(content)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if is_shortage(error):
            raise ModelError(f"Cannot open model {path.name} now: {error.strerror}.") from error
        name = Path(error.filename or path).name
        raise _damaged(path, f"{name} cannot be read: {error.strerror}") from error
    except (ValueError, KeyError, TypeError) as error:
        raise _damaged(path, f"{CARD} is not a valid model card") from error


def _damaged(path: Path, cause: str) -> ModelError:
    return ModelError(
        f"Model {path.name} is damaged or missing ({cause}). Run `adclick versions` and "
        "`adclick promote VERSION` to use another, or `adclick train FILE` to make a new one."
    )
