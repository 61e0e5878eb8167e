"""A saved model of any released format takes another threshold, and changes in nothing else."""

import shutil
from pathlib import Path

import pytest

from adclick.evaluation.metrics import Costs
from adclick.registry.folder import ModelFolder
from adclick.training.threshold import save_with_threshold

STORED = Path(__file__).parents[1] / "registry" / "stored"


@pytest.mark.parametrize("stored", sorted(STORED.glob("format-*")), ids=lambda path: path.name)
def test_the_new_version_loads_and_keeps_its_weights_and_its_feedback(stored, tmp_path):
    folder = ModelFolder(shutil.copytree(stored / "models", tmp_path / "copy"))
    old = folder.load()
    costs = Costs(click_value=4, impression_cost=1)
    new = folder.load(save_with_threshold(folder, old, costs).version).card
    assert new.threshold == new.evaluation.threshold == 0.25
    assert new.parameters == old.card.parameters
    assert new.feedback_key == old.card.feedback_key
    assert new.known_until == old.card.known_until
    assert new.evaluation.verdict.result == old.card.evaluation.verdict.result
    assert folder.current() == old.card.version


def test_a_report_has_only_the_latest_threshold_on_top(trained, tmp_path):
    folder = ModelFolder(shutil.copytree(trained, tmp_path / "copy"))
    version = folder.load()
    for threshold in (0.21, 0.87):
        version = folder.load(save_with_threshold(folder, version, threshold).version)
    assert b"The threshold is 0.87" in version.report()
    assert b"The threshold is 0.21" not in version.report()
