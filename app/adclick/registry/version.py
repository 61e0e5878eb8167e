"""The files of one version, and loading them with every check."""

import hashlib
import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from adclick.errors import BlankModelError, ModelError, is_shortage
from adclick.evaluation.metrics import Evaluation
from adclick.evaluation.scores import Scores
from adclick.model.pipeline import describe_pipeline
from adclick.model.scorer import Scorer
from adclick.registry import format_1
from adclick.registry.card import FORMAT, Card, Definition
from adclick.registry.inert import ForeignNameError, read_inert
from adclick.text import quoted

CARD, PIPELINE, HOLDOUT, REPORT = "model.json", "pipeline.joblib", "holdout.npz", "report.html"


class Version:
    """A saved model that is ready to score."""

    def __init__(self, model: Definition, path: Path) -> None:
        self.model = model
        self.path = path
        self.scorer = Scorer(model.features, model.parameters)

    @property
    def card(self) -> Card:
        """The model with the record of its training, which a blank version lacks."""
        if isinstance(self.model, Card):
            return self.model
        raise BlankModelError(
            f"{self.model.version} is blank: its features are declared, but not trained. "
            "/rank works, and learns where the service records. Once that has gathered feedback, "
            "`adclick retrain` makes a model."
        )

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
            weights = arrays.get("weights", np.where(clicked, 1, 1 / rate))
            return Scores(
                arrays["scores"], clicked, weights, arrays.get("groups"), self.card.evaluation.rows
            )


def holdout_file(holdout: Scores) -> bytes:
    arrays: dict[str, Any] = {"scores": holdout.probabilities, "labels": holdout.clicked}
    if (holdout.weights != 1).any():
        arrays["weights"] = holdout.weights
    if holdout.groups is not None:
        arrays["groups"] = holdout.groups
    file = io.BytesIO()
    np.savez(file, **arrays)
    return file.getvalue()


def read_card(path: Path) -> Definition:
    with _reading(path):
        return _card(path, json.loads((path / CARD).read_bytes()))


def load_version(path: Path) -> Version:
    """Only where the card holds the weights of the pipeline."""
    with _reading(path):
        stored = json.loads((path / CARD).read_bytes())
        if not isinstance(card := _card(path, stored), Card):
            return Version(card, path)
        file = _verified(path, card, PIPELINE)
    try:
        pipeline = read_inert(file)
        if stored["format"] == 1:
            agrees = format_1.parameters_of(pipeline) == stored["parameters"]
        else:
            expected = describe_pipeline(card.features, card.parameters, card.training.solver)
            agrees = not any(expected.differences(pipeline))
    except ForeignNameError as error:
        cause = f"{PIPELINE} names {quoted(str(error))}, which is no part of a model"
        raise _damaged(path, cause) from None
    except Exception as error:  # a pickle can go wrong in any way
        raise _damaged(path, f"{PIPELINE} is not the pipeline of {CARD}") from error
    if not agrees:
        raise _damaged(path, f"{CARD} and {PIPELINE} hold different weights")
    return Version(card, path)


def _card(path: Path, stored: dict[str, Any]) -> Definition:
    if stored["format"] > FORMAT:
        raise ModelError(
            f"Model {path.name} has format {stored['format']}, newer than the format "
            f"{FORMAT} that this adclick reads. Upgrade adclick, or run `adclick rollback`."
        )
    document = format_1.upgraded(stored) if stored["format"] == 1 else stored
    # The folder's name is the version's, also where it was copied under another.
    is_blank = stored["format"] > 2 and stored.keys() <= Definition.model_fields.keys()
    return (Definition if is_blank else Card).model_validate({**document, "version": path.name})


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
