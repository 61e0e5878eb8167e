"""The files of one version, and loading them with every check."""

import hashlib
import io
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import PurePath
from typing import Any

import numpy as np

from adclick.errors import (
    BlankModelError,
    DamagedModelError,
    ModelError,
    command,
    is_shortage,
    run_command,
)
from adclick.evaluation.metrics import Evaluation
from adclick.evaluation.scores import Scores
from adclick.model.names import Value
from adclick.model.scorer import Scorer
from adclick.registry import format_1
from adclick.registry.card import CARD, FORMAT, Card, Definition
from adclick.registry.pipeline import ForeignNameError, describe_pipeline, read_inert
from adclick.registry.store import Store
from adclick.text import quoted

# A version's files, beside its card.
PIPELINE = "pipeline.joblib"
HOLDOUT = "holdout.npz"
REPORT = "report.html"


class Version:
    """A saved model that is ready to score."""

    def __init__(self, model: Definition, store: Store) -> None:
        self.model, self._store = model, store
        self.scorer = Scorer(model.features, model.parameters)

    @property
    def card(self) -> Card:
        """Returns the model with the record of its training, or raises for a blank version."""
        if isinstance(self.model, Card):
            return self.model
        raise BlankModelError(
            f"{self.model.version} is blank: its features are declared, but not trained. "
            "/rank works, and learns where the service records. Once that has gathered feedback, "
            f"{command('retrain')} makes a model."
        )

    def read(self, file: str) -> bytes | None:
        """Returns one of the version's files, or None where it is missing."""
        with _reading(self.model.version), suppress(FileNotFoundError):
            return self._store.read(f"{self.model.version}/{file}")
        return None

    def report(self) -> bytes:
        if (page := self.read(REPORT)) is None:
            file = self._store.place(self.card.version, REPORT)
            raise ModelError(f"{file} is missing. Training again writes a new report.")
        return page

    def explained(self, visitor: Mapping[str, Value]) -> dict[str, Any]:
        """Returns the average training row's log-odds, and what each of these values adds."""
        average, parts = self.card.average_parts, self.scorer.row_parts(visitor)
        return {
            "base_log_odds": self.card.parameters.intercept + sum(average.values()),
            "contributions": {name: parts[name] - average[name] for name in parts},
        }

    def evaluation_at(self, threshold: float) -> Evaluation:
        stored = self.card.evaluation
        if threshold == stored.threshold:
            return stored
        evaluation = self.card.evaluate(self._holdout, threshold, stored.method)
        return evaluation.model_copy(update={"cross_validation": stored.cross_validation})

    @cached_property
    def _holdout(self) -> Scores:
        file = _verified(self._store, self.card, HOLDOUT)
        with _reading(self.card.version), np.load(file) as arrays:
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


def read_card(store: Store, version: str, namespace: str) -> Definition:
    with _reading(version):
        return _card(version, namespace, json.loads(store.read(f"{version}/{CARD}")))


def load_version(store: Store, version: str, namespace: str) -> Version:
    """Loads a version, and refuses it unless its card and its pipeline hold the same weights."""
    with _reading(version):
        stored = json.loads(store.read(f"{version}/{CARD}"))
        card = _card(version, namespace, stored)
    if not isinstance(card, Card):
        return Version(card, store)
    file = _verified(store, card, PIPELINE)
    try:
        pipeline = read_inert(file)
        if stored["format"] == 1:
            agrees = format_1.parameters_of(pipeline) == stored["parameters"]
        else:
            expected = describe_pipeline(card.features, card.parameters, card.training.solver)
            agrees = not any(expected.differences(pipeline))
    except ForeignNameError as error:
        cause = f"{PIPELINE} names {quoted(str(error))}, which is no part of a model"
        raise _damaged(version, cause) from None
    except Exception as error:  # A pickle can go wrong in any way.
        raise _damaged(version, f"{PIPELINE} is not the pipeline of {CARD}") from error
    if not agrees:
        raise _damaged(version, f"{CARD} and {PIPELINE} hold different weights")
    return Version(card, store)


def _card(version: str, namespace: str, stored: dict[str, Any]) -> Definition:
    if stored["format"] > FORMAT:
        raise DamagedModelError(
            f"Model {version} has format {stored['format']}, newer than the format "
            f"{FORMAT} that this adclick reads. Upgrade adclick, or go back with "
            f"{command('rollback')}."
        )
    document = format_1.upgraded(stored) if stored["format"] == 1 else stored
    is_blank = stored["format"] > 2 and stored.keys() <= Definition.model_fields.keys()
    # A version's name and namespace follow from where it lies, even where it was copied there.
    place = {"version": version, "namespace": namespace}
    return (Definition if is_blank else Card).model_validate(document | place)


def _verified(store: Store, card: Card, file: str) -> io.BytesIO:
    with _reading(card.version):
        content, checksum = store.read(f"{card.version}/{file}"), card.checksums[file]
    if hashlib.sha256(content).hexdigest() != checksum:
        raise _damaged(card.version, f"{file} does not match its checksum")
    return io.BytesIO(content)


@contextmanager
def _reading(version: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if is_shortage(error):
            raise ModelError(f"Cannot open model {version} now: {error.strerror}.") from error
        name = PurePath(error.filename or version).name
        raise _damaged(version, f"{name} cannot be read: {error.strerror}") from error
    except (ValueError, KeyError, TypeError) as error:
        raise _damaged(version, f"{CARD} is not a valid model card") from error


def _damaged(version: str, cause: str) -> ModelError:
    return DamagedModelError(
        f"Model {version} is damaged or missing ({cause}). {run_command('versions')} and "
        f"{command('promote VERSION')} to use another, or {command('train FILE')} to make a "
        "new one."
    )
