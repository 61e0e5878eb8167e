"""What the training rows looked like, as far as the card keeps it."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from adclick.errors import DataError
from adclick.evaluation.drift import Histogram
from adclick.model.arrays import Floats, spread_over
from adclick.model.inputs import Bounds, Categorical, Feature, FeatureSpec, Numeric
from adclick.model.scorer import Scorer
from adclick.model.terms.term import FEWEST_LEVEL_ROWS
from adclick.tables.columns.categories import check_learnable
from adclick.tables.dataset import Dataset
from adclick.text import quoted

MOST_LEVELS = 100
_HISTOGRAM_ROWS = 200_000
_MEDIAN_ROWS = 2_000_000


def check_features(specs: Sequence[FeatureSpec], rows: Dataset) -> None:
    """Refuses a feature from which these rows can teach nothing."""
    for spec in specs:
        if rows.features[spec.name].isna().all():
            raise DataError(f"{quoted(spec.column)} has no value in any training row.")
        if spec.kind == "categorical":
            check_learnable(spec.column, rows.features[spec.name], rows.weights)


def describe_feature(spec: FeatureSpec, data: Dataset, accepts_null: bool, plain: bool) -> Feature:
    """Returns the input with the range or the levels that it has in these rows."""
    column = data.features[spec.name]
    common = dict(spec.spec())
    common["accepts_null"] = accepts_null
    common["untrained"] = spec.optional and not column.notna().any()
    if spec.kind == "categorical":
        return Categorical(**common, levels=_common_levels(column, data.weights, plain))
    values = column.to_numpy()
    weights = data.weights
    if accepts_null:
        present = ~np.isnan(values)
        values = values[present]
        weights = weights[present]
    if not len(values):  # A fold of a nearly empty column may hold no value.
        values = np.zeros(1)
        weights = np.ones(1)
    some = spread_over(len(values), _MEDIAN_ROWS)
    median = _median(values[some], weights[some])
    return Numeric(
        **common,
        minimum=np.min(values),
        median=median,
        maximum=np.max(values),
        unit=data.units.get(spec.name),
        unknown_codes=data.unknown_codes.get(spec.name, []),
        plausible=data.plausible.get(spec.name) or Bounds(),
    )


def histograms(features: list[Feature], scorer: Scorer, visitors: Dataset) -> dict[str, Histogram]:
    """Returns histograms of the features and the probability, on visitors sampled by weight."""
    rows = _drawn_by_weight(visitors)
    by_name = {}
    for feature in features:
        column = rows[feature.name]
        if isinstance(feature, Categorical):
            by_name[feature.name] = Histogram.of_levels(column, feature.levels)
        else:
            by_name[feature.name] = Histogram.of_numbers(column.to_numpy())
    probabilities, _ = scorer.score_columns(rows)
    by_name["probability"] = Histogram.of_numbers(probabilities)
    return by_name


def _drawn_by_weight(visitors: Dataset) -> pd.DataFrame:
    """Returns the features of a sample, in which a row appears in proportion to its weight."""
    share_drawn = min(1, _HISTOGRAM_ROWS / visitors.weights.sum())
    expected = visitors.weights * share_drawn
    # This is stochastic rounding: a row that is expected 2.3 times gets 3 copies in 30% of cases.
    noise = np.random.default_rng(0).random(len(visitors))
    copies = (expected + noise).astype(np.intp)
    every_row = np.arange(len(visitors))
    return visitors.features.iloc[np.repeat(every_row, copies)]


def _common_levels(column: pd.Series, weights: Floats, capped: bool) -> list[str]:
    """Returns the levels that have rows enough for a weight of their own, the commonest first."""
    names = column.cat.categories
    codes = column.cat.codes.astype(np.intp) + 1  # pandas gives an empty cell the code -1.
    empty_rows, *rows = np.bincount(codes, weights, len(names) + 1)
    ranked = sorted(zip(rows, names, strict=True), reverse=True)
    common = [name for count, name in ranked if count >= FEWEST_LEVEL_ROWS]
    if not capped:
        return common
    # The pool counts as a level, and so may the empty cells.
    reserved = 2 if empty_rows >= FEWEST_LEVEL_ROWS else 1
    return common[: MOST_LEVELS - reserved]


def _median(values: Floats, weights: Floats) -> float:
    """Returns the weighted median, which lies midway between the lower and the upper one."""
    if (weights == 1).all():
        return float(np.median(values))
    lower = np.quantile(values, 0.5, weights=weights, method="inverted_cdf")
    upper = -np.quantile(-values, 0.5, weights=weights, method="inverted_cdf")
    return float(lower + upper) / 2
