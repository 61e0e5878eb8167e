"""A model folder from someone else runs no code, also with its checksum rewritten."""

import hashlib
import json
import os
import pickle
from pathlib import Path

import joblib
import numpy as np
import pytest

from tests.support import saved, visitors


class Payload:
    def __reduce__(self):
        return os.mkdir, ("it ran",)


def replace_pipeline(version, change):
    file = version / "pipeline.joblib"
    changed = change(joblib.load(file))
    file.write_bytes(changed) if isinstance(changed, bytes) else joblib.dump(changed, file)
    card = json.loads((version / "model.json").read_text())
    card["checksums"][file.name] = hashlib.sha256(file.read_bytes()).hexdigest()
    (version / "model.json").write_text(json.dumps(card))


def with_attribute(step, name, value):
    def change(pipeline):
        setattr(pipeline[step], name, value)
        return pipeline

    return change


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda pipeline: Payload(), "mkdir"),
        (with_attribute(-1, "extra", Payload()), "mkdir"),
        (with_attribute(-1, "classes_", np.array([Payload(), 1], dtype=object)), "mkdir"),
        (with_attribute(-1, "extra", getattr), "getattr"),
        (with_attribute(-1, "intercept_", np.array([9.0])), "different weights"),
        (with_attribute("scaler", "mean_", np.zeros(2)), "different weights"),
        (lambda pipeline: pipeline[:-1], "is not the pipeline"),
        (lambda pipeline: pickle.dumps([1, 2])[:-3], "is not the pipeline"),
    ],
)
def test_a_crafted_pipeline_is_damage(cli, models, change, words):
    replace_pipeline(models / "v1", change)
    for command in (["promote", "v1"], ["predict", saved(visitors())]):
        message = cli.refusal(*command)
        assert ("is damaged" in message, words in message) == (True, True), message
    assert not Path("it ran").exists()
