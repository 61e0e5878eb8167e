"""The update of a model by new rows, which moves it as far as they show that it should.

It is a Bayesian update with a diagonal Laplace approximation (Chapelle and Li, "An Empirical
Evaluation of Thompson Sampling", 2011, algorithm 3). Each coefficient starts where the model has
it, and is held there by its precision, which then grows by what the rows add. So a row is needed
once, and a weight that the rows say nothing of stays. The intercept moves freely.

Tastes change, so the precisions are loosened by as much as cross-validation shows that they have.
The new coefficients w, which were m to within the variance v, minimise

    log loss + Σ (w - m)² / (2 (v + change))
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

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
from adclick.training.fitting.design import Design, Matrix, Pairs, Part, Shape
from adclick.training.fitting.learn import (
    Fitter,
    Learned,
    fit_from,
    with_unseen_levels_averaged,
)
from adclick.training.fitting.search import (
    MOST_PAIR_CELLS,
    MOST_PAIRS,
    best_shape,
    sample_for_search,
)
from adclick.training.fitting.solvers import minimise
from adclick.training.recipe import Recipe
from adclick.training.split import Fold, folds_of_stretches

# The variances that are tried for the change in each coefficient.
_CHANGES = (0.01, 0.04, 0.16, 0.64, 2.56)
_FOLDS = 5
_TOLERANCE = 1e-5
# With more pairs than this, a first retraining raises the precisions in proportion.
_PAIRS_HELD_SINGLY = 25
# The prior variance of a new coefficient is the mean square of its term's others, within these.
_LOWEST_NEW_VARIANCE = 1 / 9
_HIGHEST_NEW_VARIANCE = 1
# The search for outdated rows checks on the latest, which have at least so many clicks, and this
# share of all rows.
_CHECKED_CLICKS = 150
_CHECKED_SHARE = 0.02

# The precision of a prior on one term: a diagonal (width,) or a matrix (width, width).
Penalty = Floats


class _Prior(NamedTuple):
    """A Gaussian for the coefficients of each term."""

    means: Parameters
    penalties: list[Penalty]


def model_of(card: Card) -> Learned:
    """Returns the saved model, ready to be updated."""
    # An older card has no precisions, so each coefficient gets an equal part of the table's.
    clicks = card.data.clicks
    non_clicks = card.data.non_clicks
    # This is the Fisher information of n rows with the click rate p: n p (1 - p).
    information = clicks * non_clicks / (clicks + non_clicks)
    firmness = _firmness(card)
    terms = []
    for term in card.parameters.terms:
        precisions = term.precisions or [information / term.width] * term.width
        firm_precisions = [firmness * precision for precision in precisions]
        terms.append(term.replacing(precisions=firm_precisions))
    parameters = Parameters(intercept=card.parameters.intercept, terms=terms)
    return Learned(card.features, parameters)


def _firmness(card: Card) -> float:
    """Returns the factor by which the card's precisions understate how sure the model is.

    A precision holds one coefficient against a move of its own. Pairs overlap, so many of them can
    each move a little in the same way, and together follow the noise in a few new rows.
    """
    if card.training.builds_on:  # The first retraining has applied the factor.
        return 1
    return max(1, _count_of_pairs(card.parameters.terms) / _PAIRS_HELD_SINGLY)


def _count_of_pairs(terms: list[AnyTerm]) -> int:
    return sum(term.kind == "pair" for term in terms)


def update(model: Learned, data: Dataset, recipe: Recipe) -> Learned:
    """Returns the model updated by these rows, in time order, with any curve or pair they show."""
    # The model first makes room for the rows' new levels and ranges.
    features = [_widened(feature, data, recipe) for feature in model.features]
    design = Design(features, data, recipe.training.scaler)
    start = _widened_parameters(model, features, design, data)

    change = _variance_of_change(start.terms, features, _with_offsets(data, start, design))
    prior = _Prior(start, _penalties(start.terms, change))
    parameters = _fit_in_batches(prior, design.values, data)

    # What the updated model still cannot explain may call for a new curve or pair, or for a known
    # pair to move further than its prior let it. The rows are then fitted anew.
    is_plain = recipe.training.is_plain
    if not is_plain:
        unexplained = _with_offsets(data, parameters, design)
        shape = best_shape(design.on(unexplained), recipe.training.seed)
        wider_prior = _opened_to(shape, prior, design)
        if wider_prior:
            parameters = _fit_in_batches(wider_prior, design.values, data)

    parameters = with_unseen_levels_averaged(parameters, design.values, data, is_plain)
    return Learned(features, parameters)


def _widened_parameters(
    model: Learned, features: list[Feature], design: Design, data: Dataset
) -> Parameters:
    """Returns the model's parameters, with coefficients for what the widened features add."""
    former_codes = _former_codes(model.features, features)
    rows = NewRows(design.features, design.values, data.weights, former_codes)
    terms = [term.widened(rows) for term in model.parameters.terms]
    return Parameters(intercept=model.parameters.intercept, terms=terms)


def _with_offsets(data: Dataset, parameters: Parameters, design: Design) -> Dataset:
    """Returns the rows with a model's log-odds, so that a fit on them learns only what it lacks."""
    return replace(data, offsets=parameters.log_odds(design.values))


def _opened_to(shape: Shape, prior: _Prior, design: Design) -> _Prior | None:
    """Returns a prior that lets a shape's curves and pairs be learned, or None if it adds none.

    The new terms, and the pairs that the model had already, are penalised as in a first training.
    """
    terms = prior.means.terms
    new_terms = _additions(design.terms(shape), terms)
    known_pairs = _places_of_pairs(shape.pairs, terms)
    if not new_terms and not known_pairs:
        return None
    penalties = list(prior.penalties)
    for place in known_pairs:
        penalties[place] = terms[place].penalty() / shape.pair_c
    for term in new_terms:
        penalties.append(term.penalty() / shape.c_of(term))
    means = Parameters(intercept=prior.means.intercept, terms=terms + new_terms)
    return _Prior(means, penalties)


def _fit_in_batches(prior: _Prior, values: Values, data: Dataset) -> Parameters:
    """Returns the likeliest parameters, given the prior and the rows.

    The matrix has a cell for each row and term. Where that would take too much memory, batches of
    the rows update the model in turn, and what one has taught is the prior of the next.
    """
    parameters, penalties = prior
    for rows in _batches(len(data), _count_of_pairs(parameters.terms)):
        batch = data.take(rows)
        batch_values = {name: column[rows] for name, column in values.items()}
        log_odds = parameters.log_odds(batch_values)
        matrix = _matrix(parameters.terms, penalties, batch_values, len(batch))
        parameters = fit_from(parameters, matrix, batch, log_odds)
        del matrix  # Otherwise it would be held while the next is built.
        penalties = _penalties(parameters.terms, change=0)
    return parameters


def _batches(rows: int, pairs: int) -> Sequence[Codes | slice]:
    """Deals the rows at random, so that each batch has the click rate of the whole period."""
    count = math.ceil(rows * pairs / MOST_PAIR_CELLS)
    if count <= 1:
        return [slice(None)]
    shuffled = np.random.default_rng(0).permutation(rows)
    return np.array_split(shuffled, count)


def _additions(found: list[AnyTerm], terms: list[AnyTerm]) -> list[AnyTerm]:
    """Returns the found curves and pairs that the model's terms lack, while there is room."""
    curves = [term for term in found if term.kind == "curve" and _is_new(term, terms)]
    pairs = [term for term in found if term.kind == "pair" and _is_new(term, terms)]
    room = max(MOST_PAIRS - _count_of_pairs(terms), 0)
    return [*curves, *pairs[:room]]


def _places_of_pairs(pairs: Pairs, terms: list[AnyTerm]) -> list[int]:
    """Returns where the model already has any of these pairs."""
    wanted = [set(pair) for pair in pairs]
    return [place for place, term in enumerate(terms) if set(term.inputs) in wanted]


def with_rate_of(model: Learned, data: Dataset) -> Learned:
    """Returns the model with only its intercept fitted to these rows, so it ranks as it did."""
    moves = minimise(
        design=np.ones((len(data), 1)),
        penalty=np.zeros((1, 1)),
        clicked=data.clicked,
        weights=data.weights,
        start=np.zeros(1),
        tolerance=1e-9,
        offsets=model.scorer.log_odds(data.features),
    )
    intercept = model.parameters.intercept + moves[0]
    parameters = Parameters(intercept=intercept, terms=model.parameters.terms)
    return replace(model, parameters=parameters)


def _widened(old: Feature, data: Dataset, recipe: Recipe) -> Feature:
    """Returns the input with all that it knew, and the range or the levels that these rows add."""
    is_nullable = old.name in recipe.nullable
    seen = inputs.describe_feature(old, data, is_nullable, recipe.training.is_plain)
    if old.untrained:
        return seen
    fields = old.model_dump()
    fields["accepts_null"] = seen.accepts_null
    values = data.features[old.name]
    if isinstance(old, Categorical) and isinstance(seen, Categorical):
        fields["levels"] = _merged_levels(old, seen)
    elif isinstance(old, Numeric) and values.notna().any():
        plausible = data.plausible.get(old.name) or Bounds()
        fields["minimum"] = min(old.minimum, values.min())
        fields["maximum"] = max(old.maximum, values.max())
        fields["plausible"] = old.plausible.joined(plausible)
    return type(old)(**fields)


def _merged_levels(old: Categorical, seen: Categorical) -> list[str]:
    """Returns the rows' levels, and then the model's others. A known level keeps its spelling."""
    codes, are_new = old.read_all(seen.levels)
    levels = []
    for level, code, is_new in zip(seen.levels, codes.tolist(), are_new, strict=True):
        levels.append(level if is_new else old.levels[code])
    return list(dict.fromkeys(levels + old.levels))


def _former_codes(before: Sequence[Feature], after: Sequence[Feature]) -> dict[str, Codes]:
    """Returns, for each category, the code that each of its codes had before it was widened."""
    former_codes = {}
    for old, new in zip(before, after, strict=True):
        if isinstance(old, Categorical) and isinstance(new, Categorical):
            of_levels, _ = old.read_all(new.levels)
            # Two codes follow the levels' own: for an empty cell, and for an unknown level.
            empty = len(old.levels)
            former_codes[old.name] = np.append(of_levels, [empty, empty + 1])
    return former_codes


def _variance_of_change(terms: list[AnyTerm], features: list[Feature], data: Dataset) -> float:
    """Returns the variance of change that best predicts held-out rows, or 0 if no gain is shown."""
    sample = sample_for_search(data)
    values = values_of(features, sample.features)
    folds = list(folds_of_stretches(sample, _FOLDS))
    if not folds:
        return 0

    def scores_with(change: float) -> Scores:
        matrix = _matrix(terms, _penalties(terms, change), values, len(sample))
        return _cross_validated(matrix, sample, folds)

    unchanged = scores_with(0)
    best = unchanged
    best_change = 0.0
    for change in _CHANGES:
        scores = scores_with(change)
        extra_loss = scores.weights @ (scores.losses - best.losses)
        if extra_loss >= 0:
            break
        best = scores
        best_change = change
    return best_change if compare(best, unchanged).result == "better" else 0


def _cross_validated(matrix: Matrix, data: Dataset, folds: list[Fold]) -> Scores:
    """Scores each fold by an update on its other rows. The offsets are the old model's log-odds."""
    assert data.offsets is not None
    no_moves = np.zeros(sum(matrix.widths))
    log_odds = []
    tested_rows = []
    for train, test in folds:
        moves = minimise(
            design=matrix.columns[train],
            penalty=matrix.penalty(),
            clicked=data.clicked[train],
            weights=data.weights[train],
            start=no_moves,
            tolerance=_TOLERANCE,
            offsets=data.offsets[train],
        )
        log_odds.append(data.offsets[test] + matrix.columns[test] @ moves)
        tested_rows.append(test)
    tested = data.take(np.concatenate(tested_rows))
    probabilities = expit(np.concatenate(log_odds))
    return tested.scored(probabilities)


def _penalties(terms: list[AnyTerm], change: float) -> list[Penalty]:
    """Returns for each term the penalty that holds it near its old coefficients."""
    return [term.prior(_variances(term), change) for term in terms]


def _matrix(terms: list[AnyTerm], penalties: list[Penalty], values: Values, rows: int) -> Matrix:
    parts = [Part.of(term, values, penalty) for term, penalty in zip(terms, penalties, strict=True)]
    return Matrix(parts, rows)


def _variances(term: AnyTerm) -> Floats:
    """Returns each coefficient's variance, which is at most that of a new one."""
    mean_square = np.mean(term.coefficients() ** 2)
    new_variance = np.clip(mean_square, _LOWEST_NEW_VARIANCE, _HIGHEST_NEW_VARIANCE)
    precisions = np.maximum(term.precisions, 1 / new_variance)
    return np.asarray(1 / precisions)


def _is_new(term: AnyTerm, terms: list[AnyTerm]) -> bool:
    """Tells whether the model lacks this curve or pair. A curve adds to a line."""
    known_inputs = [set(other.inputs) for other in terms if other.kind == term.kind]
    return set(term.inputs) not in known_inputs


def outdated_rows(rows: Dataset, fitter: Fitter) -> int:
    """Returns how many of the first rows, in order of time, are from before a change of taste.

    Models learn from ever longer stretches, and are checked on the rows that come next. The best
    stretch is taken only where it is shown to rank those better than all rows do.
    """
    rarer_outcome = rows.clicked.mean() < 0.5
    rarer_rows = np.flatnonzero(rows.clicked == rarer_outcome)
    if len(rarer_rows) < 3 * _CHECKED_CLICKS:
        return 0
    # The stretches all end where the checked rows begin.
    end_by_clicks = int(rarer_rows[-_CHECKED_CLICKS])
    end_by_share = int(len(rows) * (1 - _CHECKED_SHARE))
    end = min(end_by_clicks, end_by_share)
    checked = rows.take(slice(end, None))

    # The scores of the checked rows, by where the stretch that was learned from starts.
    scores = {}
    for start in _stretch_starts(end, shortest=len(checked)):
        stretch = rows.take(slice(start, end))
        if has_both_outcomes(stretch.clicked):
            model = fitter(stretch)
            probabilities, _ = model.scorer.score_columns(checked.features)
            scores[start] = checked.scored(probabilities).at_the_true_rate()

    losses = {start: scored.losses.sum() for start, scored in scores.items()}
    best_start = min(losses, key=lambda start: losses[start], default=0)
    if best_start == 0:
        return 0
    comparison = compare(scores[best_start], scores[0])
    return best_start if comparison.result == "better" else 0


def _stretch_starts(end: int, shortest: int) -> list[int]:
    """Returns 0, and the starts of stretches that double in length while well short of all rows."""
    starts = [0]
    length = shortest
    while 1.4 * length < end:
        starts.append(end - length)
        length *= 2
    return starts
