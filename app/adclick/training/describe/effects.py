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
_MOST_ROWS, _MOST_PRODUCTS, _MOST_LEVEL_TERMS = 200_000, 10_000_000, 800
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
        return 1.0 if self.baseline or not np.ptp(self.values) else float(self.values.std())

    def column(self) -> sparse.csc_array:
        center = 0 if self.baseline else np.median(self.values)
        return sparse.csc_array(((self.values - center) / self.spread)[:, None])


def estimate_effects(
    features: Sequence[Feature], data: Dataset, baselines: Mapping[str, str], outcome: str
) -> tuple[list[Effect], list[str]]:
    """Returns the effects, and a note where they rest on a sample or the features are too many."""
    if len(features) > _MOST_FEATURES:
        return [], [f"Effects are not estimated for over {_MOST_FEATURES} features."]
    # Sampling by outcome moves only the intercept.
    sample, _ = data.thinned(min(_MOST_ROWS, max(5_000, _MOST_PRODUCTS // len(features) ** 2)))
    sampled, clicked, notes = data.take(sample), data.clicked, []
    if len(sample) < len(data):
        notes.append(f"Effects are estimated on a sample of {sampled.table_rows:,} training rows.")
    most_levels = _most_levels([len(f.levels) for f in features if isinstance(f, Categorical)])
    terms: list[_Term] = []
    for feature in features:
        if isinstance(feature, Numeric):
            terms += _number_terms(feature, data.features[feature.name].to_numpy(), clicked, sample)
        else:
            chosen = baselines.get(feature.name)
            terms += _level_terms(feature, most_levels, data, sample, chosen)
    if not terms:
        return [], notes
    estimates = estimate(sparse.hstack([term.column() for term in terms]), sampled)
    return [_effect(*pair, outcome) for pair in zip(terms, estimates, strict=True)], notes


def _most_levels(counts: list[int]) -> int:
    """Returns the cap on each category's levels that keeps their total within the limit."""
    fitting = (n for n in range(100, 1, -1) if np.minimum(counts, n).sum() <= _MOST_LEVEL_TERMS)
    return next(fitting, 1)


def _number_terms(
    feature: Numeric, values: Floats, clicked: Bools, sample: Codes
) -> Iterator[_Term]:
    obstacle = None
    if are_alike(feature.minimum, feature.maximum):
        values = np.where(np.isnan(values), np.nan, feature.median)
    if parts_the_outcomes(values[sample], clicked[sample]) and parts_the_outcomes(values, clicked):
        obstacle = "it parts the two outcomes perfectly, so its odds ratio has no limit"
    yield _Term(feature, None, np.nan_to_num(values[sample], nan=feature.median), None, obstacle)
    if (empty := np.isnan(values)).any():
        obstacle = _one_outcome(clicked[empty].mean())
        yield _Term(feature, EMPTY_LEVEL, empty[sample], "the median", obstacle)


def _level_terms(
    feature: Categorical,
    most: int,
    data: Dataset,
    sample: Codes,
    chosen: str | None,
) -> list[_Term]:
    wanted = None if chosen is None else (level_of(chosen) or EMPTY_LEVEL).casefold()
    names = [lv for n, lv in enumerate(feature.levels) if n < most or lv.casefold() == wanted]
    codes, _ = Categorical(**{**dict(feature), "levels": names}).read_all(
        data.features[feature.name]
    )
    names += [EMPTY_LEVEL, POOLED_LEVEL]
    rows, clicks = (np.bincount(codes, data.weights * of, len(names)) for of in (1, data.clicked))
    present = np.flatnonzero(rows).tolist()
    if chosen is None:
        # Against a level with one outcome only, every other odds ratio would be infinite.
        baseline = max(present, key=lambda code: (0 < clicks[code] < rows[code], rows[code]))
    elif (baseline := next((c for c in present if names[c].casefold() == wanted), -1)) < 0:
        raise DataError(
            f"{option('baseline')}: {feature.name} has no level {quoted(chosen)} with rows enough. "
            f"Its levels are {listed([names[code] for code in present])}."
        )
    codes = codes[sample]
    return [
        _Term(
            feature,
            names[code],
            codes == code,
            names[baseline],
            _one_outcome(clicks[code] / rows[code]),
        )
        for code in present
        if code != baseline
    ]


def _one_outcome(click_rate: float) -> str | None:
    return {0.0: "none of its rows has the outcome", 1.0: "each of its rows has the outcome"}.get(
        click_rate
    )


def _effect(term: _Term, found: Estimate | str, outcome: str) -> Effect:
    if isinstance(found, str):
        note = f"Not estimated: {term.obstacle or found}."
        return Effect(term=term.name, baseline=term.baseline, note=note)
    coefficient, std_error = found.coefficient / term.spread, found.std_error / term.spread
    p_value = math.erfc(abs(coefficient) / std_error / math.sqrt(2)) if std_error > 0 else 1.0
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
        sentence=_claim(term, step, coefficient, outcome)
        + ("." if p_value < 0.05 else ", which may be no more than noise."),
    )


def _sensible_step(values: Floats | Bools) -> float:
    """Returns the standard deviation rounded down to a power of ten, at least 1 for counts."""
    step = 10.0 ** math.floor(math.log10(values.std()))
    return max(step, 1) if np.all(values % 1 == 0) else step


def _claim(term: _Term, step: float, coefficient: float, outcome: str) -> str:
    rising = coefficient >= 0
    factor = odds(abs(coefficient) * step)
    times = figure(factor, 2 if factor and 2 <= factor < 10 else 3)
    if times == "1":
        times = "less than 1.01"
    column = term.feature.column
    if term.level is None:
        change = f"{figure(step)} {'more' if rising else 'less'} {column}"
        return f"Each {change} multiplies the odds of {outcome} by {times}"
    higher, lower = (term.level, term.baseline) if rising else (term.baseline, term.level)
    return f"For {column}, {higher} has {times} times the odds of {outcome} that {lower} has"
