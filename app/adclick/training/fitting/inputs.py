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
_SAMPLE_ROWS, _MEDIAN_ROWS = 200_000, 2_000_000


def check_features(specs: Sequence[FeatureSpec], rows: Dataset) -> None:
    for spec in specs:
        if rows.features[spec.name].isna().all():
            raise DataError(f"{quoted(spec.column)} has no value in any training row.")
        if spec.kind == "categorical":
            check_learnable(spec.column, rows.features[spec.name], rows.weights)


def describe_feature(spec: FeatureSpec, data: Dataset, accepts_null: bool, plain: bool) -> Feature:
    """Returns the input with the range or the levels that it has in these rows."""
    column, common = data.features[spec.name], {**dict(spec.spec()), "accepts_null": accepts_null}
    common["untrained"] = spec.optional and not column.notna().any()
    if spec.kind == "categorical":
        return Categorical(**common, levels=_common_levels(column, data.weights, plain))
    values, weights = column.to_numpy(), data.weights
    if accepts_null:
        present = ~np.isnan(values)
        values, weights = values[present], weights[present]
    if not len(values):  # A fold of a nearly empty column may hold no value.
        values, weights = np.zeros(1), np.ones(1)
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
    expected = visitors.weights * min(1, _SAMPLE_ROWS / visitors.weights.sum())
    drawn = expected + np.random.default_rng(0).random(len(visitors))
    rows = visitors.features.iloc[np.repeat(np.arange(len(visitors)), drawn.astype(np.intp))]
    by_name = {
        feature.name: Histogram.of_levels(rows[feature.name], feature.levels)
        if isinstance(feature, Categorical)
        else Histogram.of_numbers(rows[feature.name].to_numpy())
        for feature in features
    }
    return {**by_name, "probability": Histogram.of_numbers(scorer.score_columns(rows)[0])}


def _common_levels(column: pd.Series, weights: Floats, capped: bool) -> list[str]:
    names = column.cat.categories
    empty, *rows = np.bincount(column.cat.codes.astype(np.intp) + 1, weights, len(names) + 1)
    ranked = sorted(zip(rows, names, strict=True), reverse=True)
    common = [name for count, name in ranked if count >= FEWEST_LEVEL_ROWS]
    # The pool counts as a level, and so may the empty cells.
    return common[: MOST_LEVELS - 1 - int(empty >= FEWEST_LEVEL_ROWS)] if capped else common


def _median(values: Floats, weights: Floats) -> float:
    if (weights == 1).all():
        return float(np.median(values))
    lower, upper = (
        sign * np.quantile(sign * values, 0.5, weights=weights, method="inverted_cdf")
        for sign in (1, -1)
    )
    return float(lower + upper) / 2
