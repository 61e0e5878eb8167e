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
        self.model = model
        self._store = store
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
        page = self.read(REPORT)
        if page is None:
            file = self._store.place(self.card.version, REPORT)
            raise ModelError(f"{file} is missing. Training again writes a new report.")
        return page

    def explained(self, visitor: Mapping[str, Value]) -> dict[str, Any]:
        """Returns the average training row's log-odds, and what each of these values adds."""
        average = self.card.average_parts
        parts = self.scorer.row_parts(visitor)
        return {
            "base_log_odds": self.card.parameters.intercept + sum(average.values()),
            "contributions": {name: parts[name] - average[name] for name in parts},
        }

    def evaluation_at(self, threshold: float) -> Evaluation:
        """Returns the figures of the test rows at any threshold."""
        stored = self.card.evaluation
        if threshold == stored.threshold:
            return stored
        evaluation = self.card.evaluate(self.holdout, threshold, stored.method)
        return evaluation.model_copy(update={"cross_validation": stored.cross_validation})

    @cached_property
    def holdout(self) -> Scores:
        """Returns the scores of the test rows."""
        file = _verified(self._store, self.card, HOLDOUT)
        with _reading(self.card.version), np.load(file) as arrays:
            clicked = arrays["labels"]
            # Where the file has no weights, a sampled non-click stands for those left out.
            sample_rate = self.card.training.negative_sample_rate
            default_weights = np.where(clicked, 1, 1 / sample_rate)
            return Scores(
                arrays["scores"],
                clicked,
                weights=arrays.get("weights", default_weights),
                groups=arrays.get("groups"),
                table_rows=self.card.evaluation.rows,
            )


def holdout_file(holdout: Scores) -> bytes:
    """Returns the content of holdout.npz, from which `evaluation_at` works."""
    arrays: dict[str, Any] = {"scores": holdout.probabilities, "labels": holdout.clicked}
    if (holdout.weights != 1).any():
        arrays["weights"] = holdout.weights
    if holdout.groups is not None:
        arrays["groups"] = holdout.groups
    file = io.BytesIO()
    np.savez(file, **arrays)
    return file.getvalue()


def read_card(store: Store, version: str, namespace: str) -> Definition:
    """Reads a version's card alone, without checking its other files."""
    with _reading(version):
        stored = json.loads(store.read(f"{version}/{CARD}"))
        return _parse_card(stored, version, namespace)


def load_version(store: Store, version: str, namespace: str) -> Version:
    """Loads a version, and refuses it unless its card and its pipeline hold the same weights."""
    with _reading(version):
        stored = json.loads(store.read(f"{version}/{CARD}"))
        model = _parse_card(stored, version, namespace)
    if isinstance(model, Card):  # A blank version has no pipeline.
        _check_pipeline(store, model, stored)
    return Version(model, store)


def _check_pipeline(store: Store, card: Card, stored: dict[str, Any]) -> None:
    """Raises unless the pipeline agrees with the card. `stored` is that card before any upgrade."""
    file = _verified(store, card, PIPELINE)
    try:
        agrees = _holds_same_weights(read_inert(file), card, stored)
    except ForeignNameError as error:
        cause = f"{PIPELINE} names {quoted(str(error))}, which is no part of a model"
        raise _damaged(card.version, cause) from None
    except Exception as error:  # A pickle can go wrong in any way.
        raise _damaged(card.version, f"{PIPELINE} is not the pipeline of {CARD}") from error
    if not agrees:
        raise _damaged(card.version, f"{CARD} and {PIPELINE} hold different weights")


def _holds_same_weights(pipeline: Any, card: Card, stored: dict[str, Any]) -> bool:
    if stored["format"] == 1:
        return bool(format_1.parameters_of(pipeline) == stored["parameters"])
    expected = describe_pipeline(card.features, card.parameters, card.training.solver)
    return not any(expected.differences(pipeline))


def _parse_card(stored: dict[str, Any], version: str, namespace: str) -> Definition:
    """Returns a `Card` from the JSON of any released format, or a blank version's `Definition`."""
    if stored["format"] > FORMAT:
        raise DamagedModelError(
            f"Model {version} has format {stored['format']}, newer than the format "
            f"{FORMAT} that this adclick reads. Upgrade adclick, or go back with "
            f"{command('rollback')}."
        )
    document = format_1.upgraded(stored) if stored["format"] == 1 else stored
    # Blank versions came with format 3.
    is_blank = stored["format"] >= 3 and stored.keys() <= Definition.model_fields.keys()
    record_type = Definition if is_blank else Card
    # A version's name and namespace follow from where it lies, even where it was copied there.
    place = {"version": version, "namespace": namespace}
    return record_type.model_validate(document | place)


def _verified(store: Store, card: Card, file: str) -> io.BytesIO:
    """Returns one of a version's files, provided that it matches its checksum on the card."""
    with _reading(card.version):
        content = store.read(f"{card.version}/{file}")
        checksum = card.checksums[file]
    if hashlib.sha256(content).hexdigest() != checksum:
        raise _damaged(card.version, f"{file} does not match its checksum")
    return io.BytesIO(content)


@contextmanager
def _reading(version: str) -> Iterator[None]:
    """Rewords a failure to read or parse a version's file."""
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
