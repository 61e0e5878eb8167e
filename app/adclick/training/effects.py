"""Each term's effect on the odds of a click, from an unpenalised fit in the user's own units."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from adclick.errors import DataError
from adclick.features import EMPTY_LEVEL, POOLED_LEVEL, Categorical, Feature, Numeric, level_of
from adclick.registry.card import Effect
from adclick.scoring import Bools, Floats, odds
from adclick.text import figure, listed, quoted
from adclick.training.logit import Estimate, estimate

_MOST_ROWS, _MOST_CELLS = 200_000, 10_000_000


@dataclass(frozen=True)
class _Term:
    name: str
    values: Floats | Bools
    # What a yes-or-no term is compared with; None for a quantity.
    baseline: str | None = None


def estimate_effects(
    features: Sequence[Feature], rows: pd.DataFrame, clicked: Bools, baselines: Mapping[str, str]
) -> tuple[list[Effect], list[str]]:
    """The effects, and a note where they rest on a sample."""
    width = sum(len(f.levels) + 2 if isinstance(f, Categorical) else 2 for f in features)
    sample = _sample(clicked, min(_MOST_ROWS, _MOST_CELLS // width))
    notes = []
    if len(sample) < len(clicked):
        notes.append(f"Effects are estimated on a sample of {len(sample):,} training rows.")
    rows, clicked = rows.iloc[sample], clicked[sample]
    terms: list[_Term] = []
    for feature in features:
        if isinstance(feature, Numeric):
            terms += _number_terms(feature, rows[feature.name])
        else:
            terms += _level_terms(feature, rows[feature.name], clicked, baselines.get(feature.name))
    if not terms:
        return [], notes
    estimates = estimate(np.column_stack([term.values for term in terms]).astype(float), clicked)
    return [_effect(term, found) for term, found in zip(terms, estimates, strict=True)], notes


def _sample(clicked: Bools, most: int) -> np.ndarray:
    """Sampling by outcome keeps the rare clicks, and moves only the intercept."""
    if len(clicked) <= most:
        return np.arange(len(clicked))
    generator = np.random.default_rng(0)
    rare, common = sorted((np.flatnonzero(clicked), np.flatnonzero(~clicked)), key=len)
    rare = generator.choice(rare, min(len(rare), most // 2), replace=False)
    return np.concatenate([rare, generator.choice(common, most - len(rare), replace=False)])


def _number_terms(feature: Numeric, values: pd.Series) -> Iterator[_Term]:
    yield _Term(feature.name, values.fillna(feature.median).to_numpy())
    if values.isna().any():
        yield _Term(f"{feature.name}={EMPTY_LEVEL}", values.isna().to_numpy(), "the median")


def _level_terms(
    feature: Categorical, values: pd.Series, clicked: Bools, chosen: str | None
) -> list[_Term]:
    members = {level: (values == level).to_numpy() for level in feature.levels}
    members[EMPTY_LEVEL] = values.isna().to_numpy()
    members[POOLED_LEVEL] = ~np.any(list(members.values()), axis=0)
    members = {level: rows for level, rows in members.items() if rows.any()}
    if chosen is None:
        # Against a level with one outcome only, every other odds ratio would be infinite.
        baseline = max(
            members, key=lambda k: (0 < clicked[members[k]].mean() < 1, members[k].sum())
        )
    else:
        wanted = (level_of(chosen) or EMPTY_LEVEL).casefold()
        if not (baseline := next((k for k in members if k.casefold() == wanted), "")):
            raise DataError(
                f"--baseline: {feature.name} has no level {quoted(chosen)} with rows enough. "
                f"Its levels are {listed(list(members))}."
            )
    return [
        _Term(f"{feature.name}={level}", rows, baseline)
        for level, rows in members.items()
        if level != baseline
    ]


def _effect(term: _Term, found: Estimate | str) -> Effect:
    if isinstance(found, str):
        return Effect(term=term.name, baseline=term.baseline, note=f"Not estimated: {found}.")
    step = 1.0 if term.baseline else _sensible_step(term.values)
    return Effect(
        term=term.name,
        baseline=term.baseline,
        step=step,
        coefficient=found.coefficient,
        std_error=found.std_error,
        p_value=found.p_value,
        odds_ratio=odds(found.coefficient),
        ci_low=odds(found.low),
        ci_high=odds(found.high),
        sentence=_sentence(term, step, found),
    )


def _sensible_step(values: Floats | Bools) -> float:
    """The power of ten just below the usual spread; for counts, at least 1."""
    step = 10.0 ** math.floor(math.log10(values.std()))
    return max(step, 1) if np.all(values % 1 == 0) else step


def _sentence(term: _Term, step: float, found: Estimate) -> str:
    rising = found.coefficient >= 0
    factor = odds(abs(found.coefficient) * step)
    times = figure(factor, 2 if factor and 2 <= factor < 10 else 3)
    if times == "1":
        times = "less than 1.01"
    if term.baseline is None:
        change = f"{figure(step)} {'more' if rising else 'less'} {term.name}"
        claim = f"Each {change} multiplies the odds of a click by {times}"
    else:
        feature, level = term.name.split("=", 1)
        higher, lower = (level, term.baseline) if rising else (term.baseline, level)
        claim = f"For {feature}, {higher} has {times} times the odds of a click that {lower} has"
    return claim + ("." if found.p_value < 0.05 else ", which may be no more than noise.")
