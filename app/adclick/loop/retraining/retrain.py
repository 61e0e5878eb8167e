"""`adclick retrain`: the current model, updated by the feedback that it has not learned from."""

import math
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

import numpy as np
from scipy.special import logit

from adclick.errors import DataError
from adclick.evaluation.uncertainty import compare
from adclick.loop.retraining.recorded import (
    FEWEST_TEST_ROWS,
    ReadRows,
    Recorded,
    check_outcomes,
    read_recorded,
    share_without_feedback,
)
from adclick.loop.retraining.update import model_of, outdated_rows, update, with_rate_of
from adclick.model.inputs import Categorical, OutcomeWords
from adclick.model.scorer import Parameters
from adclick.model.terms.term import FEWEST_LEVEL_ROWS
from adclick.options import TrainingOptions
from adclick.registry.card import Card
from adclick.registry.folder import ModelFolder
from adclick.registry.version import Version
from adclick.tables.dataset import Dataset, has_both_outcomes
from adclick.tables.source import Progress
from adclick.training.fit import Provenance, Trained, fit_model
from adclick.training.fitting.design import Shape
from adclick.training.fitting.learn import Fitter, Learned, learn
from adclick.training.fitting.search import sample_for_search
from adclick.training.promotion import publish
from adclick.training.recipe import Recipe, chosen_by_user, training_of
from adclick.training.split import Split, split_by_time
from adclick.training.testing import Rival, out_of_fold_scores

FEWEST_ROWS = 200
_SOURCE = "recorded feedback"
# The test takes up to half of the rows, where a fifth would hold fewer clicks than this.
_TEST_CLICKS = 300
# A ranking that is worse by less than this share of the log loss is the same ranking.
_SLIGHT_LOSS = 0.0005
# The threshold is often the click rate too. Rounding must not put every answer just below it.
_ABOVE_ROUNDING = 1e-9
_BEFORE_ANY_ROW = datetime.fromtimestamp(0, UTC)


def retrain(
    folder: ModelFolder, current: Version, read: ReadRows, promote: bool, progress: Progress
) -> Trained:
    """Saves a version that builds on the current one, and promotes it where it is better."""
    old = current.model
    if not isinstance(old, Card):
        return _first_model(folder, current, read, promote, progress)
    new_rows = read(old.known_until.timestamp())
    need = f"retraining needs {FEWEST_ROWS}, new to {old.version},"
    recorded = read_recorded(current, new_rows, FEWEST_ROWS, need, progress)
    trained = _updated(old, recorded, progress)
    progress("Saving", None)
    return publish(trained, folder, promote, unproven=share_without_feedback(recorded, current))


def _updated(old: Card, recorded: Recorded, progress: Progress) -> Trained:
    """Updates a model by the feedback, and tests it beside the old one on the latest rows."""
    table = replace(recorded.labelled, columns=old.data.columns, spellings=old.data.spellings)
    check_outcomes(table.clicked, old.target.words)
    split = _split(table, old.target.words)
    recipe = _recipe(old, table)
    model = model_of(old)
    learned_until = _end_of(table)

    # After a change of taste, the rows since then have the last word.
    progress("Looking for a change of taste", None)
    since = None
    outdated = outdated_rows(table.take(split.train), partial(update, model, recipe=recipe))
    if outdated:
        # What only the older rows show, such as an ad that has since paused, is still learned.
        older = table.take(slice(outdated))
        if has_both_outcomes(older.clicked):
            model = update(model, older, recipe)
        table = table.take(slice(outdated, None))
        split = split_by_time(table, len(split.train) - outdated)
        since = _start_of(table)

    provenance = Provenance(
        source=_SOURCE,
        checksum=old.data.sha256,
        rival=old,
        population=partial(_all_visitors, recorded),
        inherited_key=old.inherited_key,
    )

    def fit(fitter: Fitter, **history: object) -> Trained:
        """Fits and tests a model. `history` tells its card what it has learned from."""
        training = recipe.training.replacing(**history)
        dated_recipe = replace(recipe, training=training)
        trained: Trained = fit_model(table, split, dated_recipe, fitter, provenance, progress)
        return trained

    full_update = partial(update, model, recipe=recipe)
    trained = fit(full_update, rate_only=False, learned_until=learned_until, since=since)
    if trained.previous and _wins_by_the_rate_alone(trained.previous):
        # The rows stay new, so that a later retraining can learn more from them than the rate.
        rate_update = partial(with_rate_of, model_of(old))
        return fit(rate_update, rate_only=True, learned_until=old.known_until, since=None)
    return trained


def _first_model(
    folder: ModelFolder, blank: Version, read: ReadRows, promote: bool, progress: Progress
) -> Trained:
    """Trains and saves a model of all the feedback, as a blank version has nothing to build on."""
    old = blank.model
    need = f"the first model needs {FEWEST_ROWS}"
    recorded = read_recorded(blank, read(0), FEWEST_ROWS, need, progress)
    table = recorded.labelled
    check_outcomes(table.clicked, old.target.words)
    # With offsets, the search takes its folds from the whole period, where each ad has its turn.
    mean_log_odds = logit(table.clicked.mean())
    table = replace(table, offsets=np.full(len(table), mean_log_odds))
    split = _split(table, old.target.words)
    training = training_of(
        TrainingOptions(),
        refitted=True,
        builds_on=old.version,
        from_blank=True,
        learned_until=_end_of(table),
    )
    recipe = Recipe(
        features=[feature.spec() for feature in old.features],
        training=training,
        nullable=old.nullable,
        target=old.target,
    )
    provenance = Provenance(
        source=_SOURCE,
        checksum=None,
        rival=None,
        population=partial(_all_visitors, recorded),
        inherited_key=old.inherited_key,
    )

    fitter = partial(learn, recipe=recipe)
    trained: Trained = fit_model(table, split, recipe, fitter, provenance, progress)
    verdict = trained.card.evaluation.verdict
    passed_the_test = verdict.result in ("better", "suspect")
    if not passed_the_test and not _predicts_clicks(fitter, table):
        # The rows stay new, so that a later retraining can learn more from them than the rate.
        training = training.replacing(rate_only=True, learned_until=_BEFORE_ANY_ROW)
        constant = _click_rate_model(table, recipe)
        recipe = replace(recipe, training=training)
        trained = fit_model(table, split, recipe, lambda _: constant, provenance, progress)
    progress("Saving", None)
    return publish(trained, folder, promote)


def _predicts_clicks(fitter: Fitter, table: Dataset) -> bool:
    """Tells whether the fitter's models beat the click rate in cross-validation.

    The latest rows alone may not show that: once `/rank` has found the best ads, it shows no other.
    """
    sample = sample_for_search(table)
    scores = out_of_fold_scores(sample, fitter, TrainingOptions.seed)
    click_rate = scores.mean(scores.clicked) or 0
    constant = scores.answering(click_rate)
    return compare(scores, constant).result == "better"


def _click_rate_model(table: Dataset, recipe: Recipe) -> Learned:
    """Returns a model that knows the rows' levels and ranges, and answers their click rate."""
    model = learn(table, recipe, like=Shape())
    terms = []
    for term in model.parameters.terms:
        without_effect = term.fitted(np.zeros(term.width))
        terms.append(without_effect.replacing(precisions=[0] * term.width))
    intercept = logit(table.clicked.mean()) + _ABOVE_ROUNDING
    return Learned(model.features, Parameters(intercept=intercept, terms=terms))


def _start_of(table: Dataset) -> datetime:
    first = np.asarray(table.times)[0]
    return datetime.fromtimestamp(first, UTC)


def _end_of(table: Dataset) -> datetime:
    """Returns a time one microsecond after the last row, since a card keeps microseconds."""
    last = np.asarray(table.times)[-1]
    return datetime.fromtimestamp(last + 1e-6, UTC)


def _wins_by_the_rate_alone(previous: Rival) -> bool:
    """Tells whether the new model has the better log loss, though it ranks visitors worse."""
    slight_loss = _SLIGHT_LOSS * (previous.evaluation.log_loss or 0)
    ranking_gain = previous.ranking.gain or 0
    return previous.comparison.result == "better" and ranking_gain < -slight_loss


def _recipe(old: Card, table: Dataset) -> Recipe:
    """Returns the current model's recipe, for a version that builds on it."""
    training = old.training.replacing(
        builds_on=old.version,
        from_blank=False,
        refitted=True,
        negative_sample_rate=1,
    )
    return Recipe(
        features=[feature.spec() for feature in old.features],
        training=training,
        nullable=[*table.empty_cells(), *old.nullable],
        target=old.target,
        threshold="f1" if old.threshold_source == "f1" else chosen_by_user(old),
        baselines=_lasting_baselines(old, table),
    )


def _lasting_baselines(old: Card, table: Dataset) -> dict[str, str]:
    """Returns the level that each category's effects were told against, if it still occurs."""
    baselines = {}
    for feature in old.features:
        if not isinstance(feature, Categorical):
            continue
        level = _baseline_of(feature, old)
        if level is None or level not in feature.levels:
            continue
        latest_cells = table.features[feature.name][-FEWEST_ROWS:]
        codes, _ = feature.read_all(latest_cells)
        rows_of_level = np.count_nonzero(codes == feature.levels.index(level))
        if rows_of_level >= FEWEST_LEVEL_ROWS:
            baselines[feature.name] = level
    return baselines


def _baseline_of(feature: Categorical, card: Card) -> str | None:
    for effect in card.effects:
        if effect.term.startswith(f"{feature.name}="):
            return effect.baseline
    return None


def _all_visitors(recorded: Recorded, model: Learned) -> Dataset:
    """Returns every recorded visitor. One with no feedback counts as its chance of a click."""
    visitors = replace(recorded.visitors, chances=None)
    expected, _ = model.scorer.score_columns(visitors.features)
    clicks = np.where(recorded.is_labelled, visitors.clicked, expected)
    return visitors.counting(clicks, visitors.weights)


def _split(table: Dataset, words: OutcomeWords) -> Split:
    """Keeps the latest rows for the test."""
    clicks = table.clicked.sum()
    rarer_outcomes = min(clicks, len(table) - clicks)
    test_share = np.clip(_TEST_CLICKS / rarer_outcomes, TrainingOptions.test_size, 0.5)
    test_rows = max(math.ceil(test_share * len(table)), FEWEST_TEST_ROWS)
    split = split_by_time(table, len(table) - test_rows)
    if not has_both_outcomes(table.clicked[split.test]):
        raise DataError(
            f"The latest {len(split.test):,} rows hold only {words.many} or none, so they cannot "
            "tell which model is better. Wait for more feedback."
        )
    return split
