"""The test of a fitted model on unseen rows: its threshold, its metrics and its verdict."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from adclick.background import mapped_in_parallel
from adclick.errors import DataError, option
from adclick.evaluation.metrics import Costs, CrossValidation, Evaluation, Spread, evaluate, roc_auc
from adclick.evaluation.scores import Scores
from adclick.evaluation.uncertainty import Comparison, compare
from adclick.model.arrays import Floats
from adclick.model.inputs import OutcomeWords
from adclick.model.scorer import Scorer
from adclick.registry.card import Card, ThresholdSource
from adclick.tables.dataset import Dataset
from adclick.text import figure, percent
from adclick.training.columns.leaks import find_leaks
from adclick.training.fitting.design import Shape
from adclick.training.fitting.learn import Fitter, Learned, learn
from adclick.training.recipe import Recipe, ThresholdChoice
from adclick.training.split import Fold, Split, random_folds

_SAMPLE_ROWS = 1_000_000
_FOLDS = 5
_REPEATS = 5
# Above so many rows, one split is steady enough without cross-validation.
MOST_ROWS = 5_000
# Above so many cells, five folds are steady enough without a repeat.
_MOST_CELLS_TO_REPEAT = 1_500
# The threshold is the click rate in place of 0.5 where clicks are rarer than this,
_RARE_CLICKS = 0.05
# or where 0.5 would select less than this share of those who click.
_FEWEST_REACHED = 0.2


@dataclass(frozen=True)
class Threshold:
    """The decision threshold, which is chosen apart from the fit and never on the test rows."""

    value: float
    source: ThresholdSource
    reason: str
    costs: Costs | None = None

    @property
    def note(self) -> str:
        return f"The threshold is {figure(self.value)}, {self.reason}."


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
    of_clicks = _scored(clickers, model)
    threshold = choose_threshold(
        recipe.threshold, click_rate, of_clicks, out_of_fold, recipe.target.words
    )

    test = data.take(split.test).for_all_visitors()
    holdout = _scored(test, model) if len(test) else out_of_fold()
    evaluation = evaluate(holdout, threshold.value, split.method, click_rate, threshold.costs)
    evaluation = evaluation.suspecting(_suspects(model, data))
    if split.method != "time_split":  # Shuffled folds would train on the future.
        spread = _cross_validation(data, model.shape, recipe, threshold.value)
        evaluation = evaluation.model_copy(update={"cross_validation": spread})
    return threshold, holdout, evaluation


def _scored(rows: Dataset, model: Learned) -> Scores:
    probabilities, _ = model.scorer.score_columns(rows.features)
    return rows.scored(probabilities)


def choose_threshold(
    choice: ThresholdChoice,
    click_rate: float,
    of_clicks: Scores,
    out_of_fold: Callable[[], Scores],
    words: OutcomeWords,
) -> Threshold:
    """Returns the threshold and its reason. `of_clicks` scores the clicks that were trained on."""
    if choice == "f1":
        return Threshold(
            _best_f1(out_of_fold()), "f1", "the best F1 in cross-validation of the training rows"
        )
    if choice is not None:
        return given_threshold(choice, words)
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


def given_threshold(choice: float | Costs, words: OutcomeWords) -> Threshold:
    """Returns a user's own threshold, or the one at which their costs break even."""
    if isinstance(choice, Costs):
        return Threshold(
            choice.impression_cost / choice.click_value,
            "cost",
            f"where an impression that costs {figure(choice.impression_cost)} breaks even on "
            f"{words.one} worth {figure(choice.click_value)}",
            choice,
        )
    return Threshold(choice, "given", "as chosen")


def _best_f1(scores: Scores) -> float:
    """Returns the threshold that maximises F1 = 2 clicks selected / (selected + all clicks)."""
    if not scores.clicks:
        raise DataError(
            f"{option('threshold')} f1 needs two clicks and two non-clicks to train on."
        )
    ranking = scores.ranking
    f1 = 2 * ranking.clicks / (ranking.selected + scores.clicks)
    return float(ranking.thresholds[np.argmax(f1)])


def _suspects(model: Learned, data: Dataset) -> dict[str, str]:
    rows, clicks, impressions = data.by_table_row()
    columns = {feature.column: rows[feature.name] for feature in model.features}
    return find_leaks(columns, clicks, impressions)


def rival_on(rows: Dataset, card: Card, scores: Scores, theirs: Evaluation) -> Rival:
    """Compares `card` with the version that has `scores` and `theirs`, on that one's baseline."""
    scorer = Scorer(card.features, card.parameters)
    probabilities, _ = scorer.score_columns(rows.features)
    rival_scores = scores.answering(probabilities)
    click_rate = theirs.baseline.click_rate
    evaluation = evaluate(rival_scores, card.threshold, theirs.method, click_rate, card.costs)
    # Each row counts once here: a few that stand for many visitors would drown the others.
    new = rows.scored(scores.probabilities)
    old = rows.scored(rival_scores.probabilities)
    ranking = compare(new.at_the_true_rate(), old.at_the_true_rate())
    return Rival(card.version, evaluation, compare(new, old), ranking)


def out_of_fold_scores(data: Dataset, fitter: Fitter, seed: int) -> Scores:
    """Returns each row's out-of-fold score, or no scores where one outcome has a single row."""
    probabilities = np.full(len(data), np.nan)
    for fold in random_folds(data.clicked, data.groups, _FOLDS, repeats=1, seed=seed):
        probabilities[fold.test] = _held_out_probabilities(data, fitter, fold)
    tested = ~np.isnan(probabilities)
    return data.take(tested).for_all_visitors().scored(probabilities[tested])


def _cross_validation(
    data: Dataset, shape: Shape, recipe: Recipe, threshold: float
) -> CrossValidation | None:
    """Returns how far a small table's metrics vary between splits, or None for a large table."""
    if data.table_rows > MOST_ROWS:
        return None
    is_quick = recipe.training.is_plain or data.features.size <= _MOST_CELLS_TO_REPEAT
    repeats = _REPEATS if is_quick else 1
    folds = list(random_folds(data.clicked, data.groups, _FOLDS, repeats, recipe.training.seed))
    fitter = partial(learn, recipe=recipe, like=shape)
    predict = partial(_held_out_probabilities, data, fitter)
    # Without pairs, most of a fit's time is Python's, which threads cannot share.
    predictions = mapped_in_parallel(predict, folds) if shape.pairs else map(predict, folds)

    accuracies = []
    areas = []
    log_losses = []
    for fold, probabilities in zip(folds, predictions, strict=True):
        scores = data.take(fold.test).for_all_visitors().scored(probabilities)
        area = roc_auc(scores)
        if area is None:  # The fold has one outcome only.
            continue
        selected = scores.probabilities >= threshold
        accuracies.append(scores.mean(selected == scores.clicked))
        areas.append(area)
        log_losses.append(scores.mean(scores.losses))
    if len(areas) < 2:
        return None
    return CrossValidation(
        folds=len(folds) // repeats,
        repeats=repeats,
        threshold=threshold,
        accuracy=_spread(accuracies),
        roc_auc=_spread(areas),
        log_loss=_spread(log_losses),
    )


def _spread(by_fold: Sequence[float | None]) -> Spread:
    values = np.array(by_fold)
    return Spread(mean=values.mean(), std=values.std(ddof=1))


def _held_out_probabilities(data: Dataset, fitter: Fitter, fold: Fold) -> Floats:
    """Returns the probabilities of the fold's test rows, by a fit on its other rows."""
    scorer = fitter(data.take(fold.train)).scorer
    probabilities, _ = scorer.score_columns(data.features.iloc[fold.test])
    return probabilities
