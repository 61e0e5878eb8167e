"""The update of a model by new rows, which moves it as far as they show that it should.

It is a Bayesian update with a diagonal Laplace approximation (Chapelle and Li, "An Empirical
Evaluation of Thompson Sampling", 2011, algorithm 3). Each coefficient starts where the model has
it, and is held there by its precision, which then grows by what the rows add. So a row is needed
once, and a weight that the rows say nothing of stays. The intercept moves freely.

Tastes change, so the precisions are loosened by as much as cross-validation shows that they have.
"""

from dataclasses import replace

import numpy as np
from scipy.special import expit

from adclick.evaluation.scores import Scores
from adclick.evaluation.uncertainty import compare
from adclick.model.arrays import Codes, Floats
from adclick.model.inputs import Bounds, Categorical, Feature, Numeric
from adclick.model.scorer import Parameters, values_of
from adclick.model.terms import AnyTerm
from adclick.model.terms.term import NewRows, Values
from adclick.registry.card import Card
from adclick.tables.dataset import Dataset, has_both_outcomes
from adclick.training.fitting import inputs
from adclick.training.fitting.design import Design, Matrix, Part
from adclick.training.fitting.learn import (
    Fitter,
    Learned,
    fit_from,
    with_unseen_levels_averaged,
)
from adclick.training.fitting.search import best_shape, sample_for_search
from adclick.training.fitting.solvers import minimise
from adclick.training.recipe import Recipe
from adclick.training.split import folds_of_stretches

# The variances that are tried for the change in each coefficient.
_CHANGES = 0.01, 0.04, 0.16, 0.64, 2.56
_FOLDS, _TOLERANCE = 5, 1e-5
# The prior variance of a new coefficient is the mean square of its term's others, within these.
_NEW_VARIANCES = 1 / 9, 1
_CHECKED_CLICKS, _CHECKED_SHARE = 150, 0.02


def model_of(card: Card) -> Learned:
    """Returns the saved model, ready to be updated."""
    # An older card has no precisions, so each coefficient gets an equal part of the table's.
    clicks, others = card.data.clicks, card.data.non_clicks
    evidence = clicks * others / (clicks + others)
    terms = [
        term if term.precisions else term.replacing(precisions=[evidence / term.width] * term.width)
        for term in card.parameters.terms
    ]
    parameters = Parameters(intercept=card.parameters.intercept, terms=terms)
    return Learned(card.features, parameters)


def update(model: Learned, data: Dataset, recipe: Recipe) -> Learned:
    """Returns the model updated by these rows, in time order, with any curve or pair they show."""
    features = [_widened(feature, data, recipe) for feature in model.features]
    design = Design(features, data, recipe.training.scaler)
    former_codes = {
        old.name: _former_codes(old, new)
        for old, new in zip(model.features, features, strict=True)
        if isinstance(old, Categorical) and isinstance(new, Categorical)
    }
    rows = NewRows(design.features, design.values, data.weights, former_codes)
    terms = [term.widened(rows) for term in model.parameters.terms]
    start = Parameters(intercept=model.parameters.intercept, terms=terms)
    log_odds = start.log_odds(design.values)

    change = _shown_change(terms, features, replace(data, offsets=log_odds))
    parts = _parts(terms, design.values, change)
    parameters = fit_from(start, Matrix(parts, len(data)), data, log_odds)

    if not recipe.training.is_plain:
        unexplained = replace(data, offsets=parameters.log_odds(design.values))
        shape = best_shape(design.on(unexplained), recipe.training.seed)
        if added := [term for term in design.terms(shape) if _is_new(term, terms)]:
            parts += [Part.of(t, design.values, t.penalty() / shape.c_of(t)) for t in added]
            start = Parameters(intercept=start.intercept, terms=terms + added)
            parameters = fit_from(start, Matrix(parts, len(data)), data, log_odds)

    parameters = with_unseen_levels_averaged(
        parameters, design.values, data, recipe.training.is_plain
    )
    return Learned(features, parameters)


def with_rate_of(model: Learned, data: Dataset) -> Learned:
    """Returns the model with only its intercept fitted to these rows, so it ranks as it did."""
    ones, log_odds = np.ones((len(data), 1)), model.scorer.log_odds(data.features)
    no_penalty, no_move = np.zeros((1, 1)), np.zeros(1)
    (move,) = minimise(ones, no_penalty, data.clicked, data.weights, no_move, 1e-9, log_odds)
    intercept = model.parameters.intercept + move
    return replace(model, parameters=Parameters(intercept=intercept, terms=model.parameters.terms))


def _widened(old: Feature, data: Dataset, recipe: Recipe) -> Feature:
    """Returns the input with all that it knew, and the range or the levels that these rows add."""
    seen = inputs.describe_feature(old, data, old.name in recipe.nullable, recipe.training.is_plain)
    if old.untrained:
        return seen
    changes: dict[str, object] = {"accepts_null": seen.accepts_null}
    if isinstance(old, Categorical) and isinstance(seen, Categorical):
        codes, are_new = old.read_all(seen.levels)
        spelled = zip(seen.levels, codes.tolist(), are_new, strict=True)
        commonest = [level if is_new else old.levels[code] for level, code, is_new in spelled]
        changes["levels"] = list(dict.fromkeys(commonest + old.levels))
    elif isinstance(old, Numeric) and (values := data.features[old.name]).notna().any():
        changes["minimum"] = min(old.minimum, values.min())
        changes["maximum"] = max(old.maximum, values.max())
        changes["plausible"] = old.plausible.joined(data.plausible.get(old.name) or Bounds())
    return type(old)(**old.model_dump() | changes)


def _former_codes(old: Categorical, new: Categorical) -> Codes:
    empty = len(old.levels)
    return np.append(old.read_all(new.levels)[0], [empty, empty + 1])


def _shown_change(terms: list[AnyTerm], features: list[Feature], data: Dataset) -> float:
    """Returns the variance of change that best predicts held-out rows, or 0 if no gain is shown."""
    sample = sample_for_search(data)
    values = values_of(features, sample.features)
    if not (folds := list(folds_of_stretches(sample, _FOLDS))):
        return 0
    unchanged = best = _held_out(Matrix(_parts(terms, values, 0), len(sample)), sample, folds)
    best_change = 0.0
    for change in _CHANGES:
        scores = _held_out(Matrix(_parts(terms, values, change), len(sample)), sample, folds)
        if scores.weights @ (scores.losses - best.losses) >= 0:
            break
        best, best_change = scores, change
    return best_change if compare(best, unchanged).result == "better" else 0


def _held_out(matrix: Matrix, data: Dataset, folds: list[tuple[Codes, Codes]]) -> Scores:
    assert data.offsets is not None
    log_odds, no_move = [], np.zeros(sum(matrix.widths))
    for train, test in folds:
        rows = data.clicked[train], data.weights[train]
        moves = minimise(
            matrix.columns[train], matrix.penalty(), *rows, no_move, _TOLERANCE, data.offsets[train]
        )
        log_odds.append(data.offsets[test] + matrix.columns[test] @ moves)
    tested = data.take(np.concatenate([test for _, test in folds]))
    return tested.scored(expit(np.concatenate(log_odds)))


def _parts(terms: list[AnyTerm], values: Values, change: float) -> list[Part]:
    return [Part.of(term, values, term.prior(_variances(term), change)) for term in terms]


def _variances(term: AnyTerm) -> Floats:
    if_new = np.clip(np.mean(term.coefficients() ** 2), *_NEW_VARIANCES)
    return np.asarray(1 / np.maximum(term.precisions, 1 / if_new))


def _is_new(term: AnyTerm, terms: list[AnyTerm]) -> bool:
    """Tells whether the term is a curve or a pair that the model lacks. A curve adds to a line."""
    same = (other.kind == term.kind and set(other.inputs) == set(term.inputs) for other in terms)
    return term.kind in ("curve", "pair") and not any(same)


def outdated_rows(rows: Dataset, fitter: Fitter) -> int:
    """Returns how many of the first rows, in order of time, are from before a change of taste.

    Models learn from ever longer stretches, and are checked on the rows that come next. The best
    stretch is taken only where it is shown to rank those better than all rows do.
    """
    rarer = np.flatnonzero(rows.clicked == (rows.clicked.mean() < 0.5))
    if len(rarer) < 3 * _CHECKED_CLICKS:
        return 0
    end = min(int(rarer[-_CHECKED_CLICKS]), int(len(rows) * (1 - _CHECKED_SHARE)))
    checked, starts = rows.take(slice(end, None)), [0]
    length = len(checked)
    while 1.4 * length < end:
        starts.append(end - length)
        length *= 2
    scores = {}
    for start in starts:
        if has_both_outcomes((stretch := rows.take(slice(start, end))).clicked):
            probabilities, _ = fitter(stretch).scorer.score_columns(checked.features)
            scores[start] = checked.scored(probabilities).at_the_true_rate()
    best = min(scores, key=lambda start: scores[start].losses.sum(), default=0)
    return best if best and compare(scores[best], scores[0]).result == "better" else 0
