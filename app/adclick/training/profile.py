"""What the training rows looked like, as far as the card keeps it."""

import numpy as np
import pandas as pd

from adclick.errors import DataError
from adclick.evaluation.drift import Histogram
from adclick.ingest.categories import check_learnable
from adclick.model.arrays import Floats
from adclick.model.inputs import Categorical, Feature, FeatureSpec, Numeric
from adclick.model.scorer import Parameters
from adclick.text import quoted

_SAMPLE_ROWS = 200_000


def check_features(specs: list[FeatureSpec], rows: pd.DataFrame) -> None:
    for spec in specs:
        if rows[spec.name].isna().all():
            raise DataError(f"{quoted(spec.column)} has no value in any training row.")
        if spec.kind == "categorical":
            check_learnable(spec.column, rows[spec.name])


def describe_feature(
    spec: FeatureSpec, values: pd.Series, had_gaps: bool, parameters: Parameters
) -> Feature:
    common = {**spec.model_dump(), "accepts_null": had_gaps}
    if spec.kind == "numeric":
        present = values.dropna() if had_gaps else values
        median = present.iloc[:: len(present) // _SAMPLE_ROWS + 1].median()
        return Numeric(**common, minimum=present.min(), median=median, maximum=present.max())
    unpooled = parameters.categorical[spec.name].levels
    levels = [level for level in values.value_counts().index if level in unpooled]
    return Categorical(**common, levels=levels)


def histograms(
    features: list[Feature], rows: pd.DataFrame, probabilities: Floats
) -> dict[str, Histogram]:
    by_name = {
        feature.name: Histogram.of_levels(rows[feature.name], feature.levels)
        if isinstance(feature, Categorical)
        else Histogram.of_numbers(rows[feature.name].to_numpy())
        for feature in features
    }
    return {**by_name, "probability": Histogram.of_numbers(probabilities)}


def population_sample(clicked: np.ndarray, negative_sample_rate: float) -> np.ndarray:
    """Rows that look like live traffic: the clicks are thinned as the non-clicks were."""
    draws = np.random.default_rng(0).random(len(clicked))
    share = min(1, _SAMPLE_ROWS / len(clicked))
    return np.asarray(draws < np.where(clicked, share * negative_sample_rate, share))
