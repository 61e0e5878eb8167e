"""The update of a model with many pairs, on generated rows."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import adclick
from adclick.loop.retraining import update
from adclick.loop.retraining.retrain import _recipe
from adclick.tables.dataset import Dataset
from adclick.training.fitting.design import Shape

pytestmark = pytest.mark.slow

NAMES = list("abcdefghijklmn")
# All but the last feature are paired, which makes 78 pairs.
PAIRS = tuple(combinations(NAMES[:-1], 2))


def rows(count, seed, crossed=()):
    """Returns rows and their log-odds. Only "a" matters, and any pairs that are `crossed`."""
    generator = np.random.default_rng(seed)
    codes = pd.DataFrame(generator.integers(0, 3, (count, len(NAMES))), columns=NAMES)
    log_odds = codes["a"].to_numpy() - 1.0
    for first, second in crossed:
        log_odds += np.where(codes[first] == codes[second], 1, -0.5)
    clicked = generator.random(count) < expit(log_odds)
    features = codes.astype(str).astype("category")
    return Dataset(features, clicked, np.ones(count), times=np.arange(float(count))), log_odds


@pytest.fixture(scope="module")
def card(tmp_path_factory):
    """A model whose pairs are all flattened, as training leaves those that show next to nothing."""
    table, _ = rows(2000, seed=0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("adclick.training.testing.MOST_ROWS", 0)
        shape = Shape(pairs=PAIRS, pair_c=1e-4)
        patch.setattr("adclick.training.fitting.learn.best_shape", lambda *_: shape)
        frame = table.features.assign(Clicked=table.clicked)
        models = tmp_path_factory.mktemp("models")
        return adclick.train(frame, categorical=NAMES, models=models).card


def updated(card, table):
    return update.update(update.model_of(card), table, _recipe(card, table))


def error(model, crossed=()):
    """Returns the root mean square of the model's error in the log-odds."""
    table, log_odds = rows(2000, seed=99, crossed=crossed)
    return np.mean((model.scorer.log_odds(table.features) - log_odds) ** 2) ** 0.5


def test_a_flattened_pair_moves_once_it_matters(card, monkeypatch):
    # Among hundreds of pairs, one that changes is no reason to loosen them all.
    monkeypatch.setattr(update, "_CHANGES", ())
    crossed = [("b", "c")]
    assert error(update.model_of(card), crossed) > 0.7
    table, _ = rows(3000, seed=1, crossed=crossed)
    assert error(updated(card, table), crossed) < 0.25


def test_only_the_first_retraining_holds_many_pairs_more_firmly(card):
    stored = np.array(card.parameters.terms[0].precisions)
    assert update.model_of(card).parameters.terms[0].precisions == pytest.approx(stored * 78 / 25)
    retrained = card.model_copy(update={"training": card.training.replacing(builds_on="v1")})
    assert update.model_of(retrained).parameters.terms[0].precisions == pytest.approx(stored)


def test_pairs_are_added_only_while_there_is_room(card, monkeypatch):
    monkeypatch.setattr(update, "MOST_PAIRS", len(PAIRS) + 1)
    table, _ = rows(3000, seed=2, crossed=[("b", "n"), ("c", "n"), ("d", "n")])
    assert len(updated(card, table).pairs) == len(PAIRS) + 1


def test_batches_bound_the_matrix_and_end_near_one_fit_on_all_rows(card, monkeypatch):
    table, _ = rows(6000, seed=3)
    monkeypatch.setattr(update, "_CHANGES", ())
    at_once = updated(card, table).scorer.log_odds(table.features)

    fitted_rows = []
    fit_from = update.fit_from

    def counting_fit(start, matrix, batch, log_odds):
        fitted_rows.append(matrix.columns.shape[0])
        return fit_from(start, matrix, batch, log_odds)

    monkeypatch.setattr(update, "fit_from", counting_fit)
    monkeypatch.setattr(update, "MOST_PAIR_CELLS", 2000 * len(PAIRS))
    in_batches = updated(card, table).scorer.log_odds(table.features)
    assert fitted_rows == [2000, 2000, 2000]
    assert np.std(in_batches - at_once) < 0.04
