"""The test of a fitted model on unseen rows: its threshold, its metrics and its verdict."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from adclick.errors import DataError, option
from adclick.evaluation.metrics import Costs, CrossValidation, Evaluation, Spread, evaluate, roc_auc
from adclick.evaluation.scores import Scores
from adclick.evaluation.uncertainty import Comparison, compare
from adclick.model.arrays import Codes, Floats
from adclick.model.inputs import OutcomeWords
from adclick.model.scorer import Scorer
from adclick.registry.card import Card, ThresholdSource
from adclick.tables.dataset import Dataset
from adclick.text import figure, percent
from adclick.training.columns.leaks import find_leaks
from adclick.training.fitting.learn import Fitter, Learned, learn
from adclick.training.recipe import Recipe, ThresholdChoice
from adclick.training.split import Split, random_folds

_SAMPLE_ROWS = 1_000_000
_FOLDS, _REPEATS = 5, 5
# Above so many rows, one split is steady enough without cross-validation.
MOST_ROWS = 5_000
# Above so many cells, five folds are steady enough without a repeat.
_MOST_CELLS_TO_REPEAT = 1_500
_RARE_CLICKS = 0.05
_FEWEST_REACHED = 0.2


@dataclass(frozen=True)
class Threshold:
    value: float
    source: ThresholdSource
    reason: str
    costs: Costs | None = None


@dataclass(frozen=True)
class Rival:
    """The current version's results on the rows that tested another version."""

    version: str
    evaluation: Evaluation
    # The other version's gain over this one.
    comparison: Comparison
    # The same, once each is set to the click rate of these rows: the gain in ranking alone.
    ranking: Comparison


def put_to_test(
    model: Learned,
    fitter: Fitter,
    data: Dataset,
    split: Split,
    visitors: Dataset,
    recipe: Recipe,
) -> tuple[Threshold, Scores, Evaluation]:
    """Returns the threshold, held-out scores and evaluation of a model of the training rows.

    The click rate is that of the `visitors`.
    """
    seed = recipe.training.seed
    out_of_fold = cache(lambda: out_of_fold_scores(data.take(split.train), fitter, seed))
    click_rate = float(visitors.weights[visitors.clicked].sum() / visitors.weights.sum())
    clickers = visitors.take(visitors.clicked).every_nth(_SAMPLE_ROWS)
    of_clicks = clickers.scored(model.scorer.score_columns(clickers.features)[0])
    threshold = choose_threshold(
        recipe.threshold, click_rate, of_clicks, out_of_fold, recipe.target.words
    )
    if len(test := data.take(split.test).for_all_visitors()):
        holdout = test.scored(model.scorer.score_columns(test.features)[0])
    else:
        holdout = out_of_fold()
    evaluation = evaluate(holdout, threshold.value, split.method, click_rate, threshold.costs)
    evaluation = evaluation.suspecting(_suspects(model, data))
    if split.method != "time_split":  # Shuffled folds would train on the future.
        alike = partial(learn, recipe=recipe, like=model.shape)
        spread = _cross_validation(data, alike, recipe, threshold.value)
        evaluation = evaluation.model_copy(update={"cross_validation": spread})
    return threshold, holdout, evaluation


def choose_threshold(
    choice: ThresholdChoice,
    click_rate: float,
    of_clicks: Scores,
    out_of_fold: Callable[[], Scores],
    words: OutcomeWords,
) -> Threshold:
    """Returns the threshold and its reason. `of_clicks` scores the clicks that were trained on."""
    if isinstance(choice, Costs):
        return Threshold(
            choice.impression_cost / choice.click_value,
            "cost",
            f"where an impression that costs {figure(choice.impression_cost)} breaks even on "
            f"{words.one} worth {figure(choice.click_value)}",
            choice,
        )
    if choice == "f1":
        return Threshold(
            _best_f1(out_of_fold()), "f1", "the best F1 in cross-validation of the training rows"
        )
    if choice is not None:
        return Threshold(choice, "given", "as chosen")
    if click_rate < _RARE_CLICKS:
        return Threshold(
            click_rate,
            "click_rate",
            f"the {words.rate}: where that is only {percent(click_rate)}, 0.5 would select next "
            "to nobody",
        )
    reached = of_clicks.mean(of_clicks.probabilities >= 0.5) or 0
    if reached < _FEWEST_REACHED and click_rate < 0.5:
        reason = f"the {words.rate}: 0.5 would reach only {percent(reached)} of {words.those}"
        return Threshold(click_rate, "click_rate", reason)
    return Threshold(0.5, "default", "the default")


def _best_f1(scores: Scores) -> float:
    if not scores.clicks:
        raise DataError(
            f"{option('threshold')} f1 needs two clicks and two non-clicks to train on."
        )
    ranking = scores.ranking
    f1 = 2 * ranking.clicks / (ranking.clicks + ranking.non_clicks + scores.clicks)
    return float(ranking.thresholds[np.argmax(f1)])


def _suspects(model: Learned, data: Dataset) -> dict[str, str]:
    rows, clicks, impressions = data.by_table_row()
    return find_leaks({f.column: rows[f.name] for f in model.features}, clicks, impressions)


def rival_on(rows: Dataset, card: Card, scores: Scores, theirs: Evaluation) -> Rival:
    """Compares `card` with the version that has `scores` and `theirs`, on that one's baseline."""
    own = scores.answering(Scorer(card.features, card.parameters).score_columns(rows.features)[0])
    figures = evaluate(own, card.threshold, theirs.method, theirs.baseline.click_rate, card.costs)
    # Each row counts once here: a few that stand for many visitors would drown the others.
    new, old = (rows.scored(one.probabilities) for one in (scores, own))
    ranking = compare(new.at_the_true_rate(), old.at_the_true_rate())
    return Rival(card.version, figures, compare(new, old), ranking)


def out_of_fold_scores(data: Dataset, fitter: Fitter, seed: int) -> Scores:
    """Returns each row's out-of-fold score, or no scores where one outcome has a single row."""
    probabilities = np.full(len(data), np.nan)
    for rows, found in _tested(data, fitter, seed, repeats=1):
        probabilities[rows] = found
    tested = ~np.isnan(probabilities)
    return data.take(tested).for_all_visitors().scored(probabilities[tested])


def _cross_validation(
    data: Dataset, fitter: Fitter, recipe: Recipe, threshold: float
) -> CrossValidation | None:
    """Returns how far a small table's metrics vary between splits, or None for a large table."""
    if data.table_rows > MOST_ROWS:
        return None
    repeats = (
        _REPEATS if recipe.training.is_plain or data.features.size <= _MOST_CELLS_TO_REPEAT else 1
    )
    scores = [
        data.take(rows).for_all_visitors().scored(found)
        for rows, found in _tested(data, fitter, recipe.training.seed, repeats)
    ]
    figures = [
        (fold.mean((fold.probabilities >= threshold) == fold.clicked), auc, fold.mean(fold.losses))
        for fold in scores
        if (auc := roc_auc(fold)) is not None
    ]
    if len(figures) < 2:
        return None
    accuracy, area, log_loss = (
        Spread(mean=values.mean(), std=values.std(ddof=1)) for values in np.array(figures).T
    )
    return CrossValidation(
        folds=len(scores) // repeats,
        repeats=repeats,
        threshold=threshold,
        accuracy=accuracy,
        roc_auc=area,
        log_loss=log_loss,
    )


def _tested(
    data: Dataset, fitter: Fitter, seed: int, repeats: int
) -> Iterator[tuple[Codes, Floats]]:
    for train, test in random_folds(data.clicked, data.groups, _FOLDS, repeats, seed):
        scorer = fitter(data.take(train)).scorer
        yield test, scorer.score_columns(data.features.iloc[test])[0]
