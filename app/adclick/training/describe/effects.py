"""Each term's effect on the odds of a click, from an unpenalised fit in the user's own units."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from adclick.errors import DataError, option
from adclick.evaluation.uncertainty import Z
from adclick.model.arrays import Bools, Codes, Floats, are_alike
from adclick.model.inputs import Categorical, Feature, Numeric
from adclick.model.names import EMPTY_LEVEL, POOLED_LEVEL, level_of
from adclick.model.scorer import odds
from adclick.registry.card import Effect
from adclick.tables.dataset import Dataset
from adclick.text import figure, listed, quoted
from adclick.training.columns.leaks import parts_the_outcomes
from adclick.training.describe.logit import Estimate, estimate

# A step of the fit multiplies each pair of features in each row, and each triple of terms.
_MOST_ROWS = 200_000
_MOST_PRODUCTS = 10_000_000
_MOST_LEVEL_TERMS = 800
_MOST_FEATURES = 500


@dataclass(frozen=True)
class _Term:
    feature: Feature
    # The level, or None for a quantity.
    level: str | None
    # The term's values in the sampled rows.
    values: Floats | Bools
    # What the level is compared with.
    baseline: str | None = None
    # Why the term has no estimate, where it alone is the cause. All training rows decide that.
    obstacle: str | None = None

    @property
    def name(self) -> str:
        return self.feature.name if self.level is None else f"{self.feature.name}={self.level}"

    @property
    def spread(self) -> float:
        """Returns the unit of the term's column: a quantity's standard deviation, or else 1."""
        if self.baseline or not np.ptp(self.values):
            return 1.0
        return float(self.values.std())

    def column(self) -> sparse.csc_array:
        """Returns the term's column of the design matrix, of shape (rows, 1)."""
        center = 0 if self.baseline else np.median(self.values)
        scaled = (self.values - center) / self.spread
        return sparse.csc_array(scaled[:, None])


def estimate_effects(
    features: Sequence[Feature], data: Dataset, baselines: Mapping[str, str], outcome: str
) -> tuple[list[Effect], list[str]]:
    """Returns the effects, and a note where they rest on a sample or the features are too many."""
    if len(features) > _MOST_FEATURES:
        return [], [f"Effects are not estimated for over {_MOST_FEATURES} features."]
    # Sampling by outcome moves only the intercept.
    affordable_rows = max(5_000, _MOST_PRODUCTS // len(features) ** 2)
    sample, _ = data.thinned(min(_MOST_ROWS, affordable_rows))
    sampled = data.take(sample)
    notes = []
    if len(sample) < len(data):
        notes.append(f"Effects are estimated on a sample of {sampled.table_rows:,} training rows.")

    terms = _terms(features, data, sample, baselines)
    if not terms:
        return [], notes
    design = sparse.hstack([term.column() for term in terms])
    effects = []
    for term, found in zip(terms, estimate(design, sampled), strict=True):
        effects.append(_effect(term, found, outcome))
    return effects, notes


def _terms(
    features: Sequence[Feature], data: Dataset, sample: Codes, baselines: Mapping[str, str]
) -> list[_Term]:
    """Returns the terms of all features, with their values in the rows of the `sample`."""
    most_levels = _most_levels(features)
    terms: list[_Term] = []
    for feature in features:
        if isinstance(feature, Numeric):
            terms += _number_terms(feature, data, sample)
        else:
            baseline = baselines.get(feature.name)
            terms += _level_terms(feature, most_levels, data, sample, baseline)
    return terms


def _most_levels(features: Sequence[Feature]) -> int:
    """Returns the cap on each category's levels that keeps their total within the limit."""
    counts = [len(feature.levels) for feature in features if isinstance(feature, Categorical)]
    for cap in range(100, 1, -1):
        if np.minimum(counts, cap).sum() <= _MOST_LEVEL_TERMS:
            return cap
    return 1


def _number_terms(feature: Numeric, data: Dataset, sample: Codes) -> Iterator[_Term]:
    """Yields the number's slope, and a term for its empty cells if it has some."""
    values = data.features[feature.name].to_numpy()
    clicked = data.clicked
    if are_alike(feature.minimum, feature.maximum):
        values = np.where(np.isnan(values), np.nan, feature.median)
    obstacle = None
    if parts_the_outcomes(values[sample], clicked[sample]) and parts_the_outcomes(values, clicked):
        obstacle = "it parts the two outcomes perfectly, so its odds ratio has no limit"
    imputed = np.nan_to_num(values[sample], nan=feature.median)
    yield _Term(feature, level=None, values=imputed, obstacle=obstacle)

    empty = np.isnan(values)
    if empty.any():
        obstacle = _one_outcome(clicked[empty].mean())
        yield _Term(feature, EMPTY_LEVEL, empty[sample], baseline="the median", obstacle=obstacle)


def _level_terms(
    feature: Categorical,
    most_levels: int,
    data: Dataset,
    sample: Codes,
    chosen_baseline: str | None,
) -> list[_Term]:
    """Returns a term for each level but the baseline, which is treatment coding."""
    wanted = None
    if chosen_baseline is not None:
        wanted = (level_of(chosen_baseline) or EMPTY_LEVEL).casefold()
    levels = feature.levels[:most_levels]
    levels += [level for level in feature.levels[most_levels:] if level.casefold() == wanted]
    capped = feature.replacing(levels=levels)
    codes, _ = capped.read_all(data.features[feature.name])
    names = [*levels, EMPTY_LEVEL, POOLED_LEVEL]
    rows = np.bincount(codes, data.weights, len(names))
    clicks = np.bincount(codes, data.weights * data.clicked, len(names))
    present = np.flatnonzero(rows).tolist()

    if chosen_baseline is None:
        # Against a level with one outcome only, every other odds ratio would be infinite.
        has_both_outcomes = (clicks > 0) & (clicks < rows)
        baseline = max(present, key=lambda code: (has_both_outcomes[code], rows[code]))
    else:
        matches = [code for code in present if names[code].casefold() == wanted]
        if not matches:
            known = [names[code] for code in present]
            raise DataError(
                f"{option('baseline')}: {feature.name} has no level {quoted(chosen_baseline)} with "
                f"rows enough. Its levels are {listed(known)}."
            )
        baseline = matches[0]

    sampled_codes = codes[sample]
    return [
        _Term(
            feature,
            level=names[code],
            values=sampled_codes == code,
            baseline=names[baseline],
            obstacle=_one_outcome(clicks[code] / rows[code]),
        )
        for code in present
        if code != baseline
    ]


def _one_outcome(click_rate: float) -> str | None:
    """Returns why a level with this rate has no finite odds, if it has none."""
    if click_rate == 0:
        return "none of its rows has the outcome"
    if click_rate == 1:
        return "each of its rows has the outcome"
    return None


def _effect(term: _Term, found: Estimate | str, outcome: str) -> Effect:
    """Returns the estimate in the user's units, with Wald's test and interval."""
    if isinstance(found, str):
        note = f"Not estimated: {term.obstacle or found}."
        return Effect(term=term.name, baseline=term.baseline, note=note)
    coefficient = found.coefficient / term.spread
    std_error = found.std_error / term.spread
    z_score = abs(coefficient) / std_error if std_error > 0 else 0
    p_value = math.erfc(z_score / math.sqrt(2))  # These are both tails of the normal distribution.
    ending = "." if p_value < 0.05 else ", which may be no more than noise."
    step = 1.0 if term.baseline else _sensible_step(term.values)
    return Effect(
        term=term.name,
        baseline=term.baseline,
        step=step,
        coefficient=coefficient,
        std_error=std_error,
        p_value=p_value,
        odds_ratio=odds(coefficient),
        ci_low=odds(coefficient - Z * std_error),
        ci_high=odds(coefficient + Z * std_error),
        sentence=_claim(term, step, coefficient, outcome) + ending,
    )


def _sensible_step(values: Floats | Bools) -> float:
    """Returns the standard deviation rounded down to a power of ten, at least 1 for counts."""
    step = 10.0 ** math.floor(math.log10(values.std()))
    return max(step, 1) if np.all(values % 1 == 0) else step


def _claim(term: _Term, step: float, coefficient: float, outcome: str) -> str:
    """Returns the effect in words, put so that the factor is at least 1."""
    rising = coefficient >= 0
    times = _factor_in_words(odds(abs(coefficient) * step))
    column = term.feature.column
    if term.level is None:
        direction = "more" if rising else "less"
        change = f"{figure(step)} {direction} {column}"
        return f"Each {change} multiplies the odds of {outcome} by {times}"
    higher = term.level if rising else term.baseline
    lower = term.baseline if rising else term.level
    return f"For {column}, {higher} has {times} times the odds of {outcome} that {lower} has"


def _factor_in_words(factor: float | None) -> str:
    """Returns a factor of at least 1, as in 1.25, 4.2 or 12.8."""
    digits = 2 if factor and 2 <= factor < 10 else 3
    text = figure(factor, digits)
    return "less than 1.01" if text == "1" else text
