"""Who clicks: the levels, ranges and pairs whose click rate lies furthest from the average."""

from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import NormalDist

import numpy as np
import pandas as pd

from adclick.evaluation.uncertainty import wilson_ends, wilson_interval
from adclick.ingest.dataset import Dataset
from adclick.model.arrays import Codes, Floats
from adclick.model.terms.pair import Side
from adclick.registry.card import Segment
from adclick.text import printable
from adclick.training.learn import Learned
from adclick.training.profile import FEWEST_LEVEL_ROWS

_MOST_EACH_WAY, _MOST_OF_THE_SAME_FEATURES = 5, 2


def find_segments(model: Learned, data: Dataset, negative_sample_rate: float) -> list[Segment]:
    """Those above the average and then those below, each with the most striking first."""
    features = {feature.name: feature for feature in model.features}
    weights = np.where(data.clicked, data.weights, data.weights / negative_sample_rate)
    places, names = {}, {}
    for name, feature in features.items():
        values = feature.read_all(data.features[name])[0]
        side = Side.of(feature, values, data.weights)
        places[name], names[name] = side.places({name: values}), side.names(feature)
    tables = []
    for inputs in [*((name,) for name in features), *model.shape.pairs]:
        sizes = [len(names[name]) + 1 for name in inputs]  # the last is for the pooled levels
        codes, cells = pd.factorize(np.ravel_multi_index([places[name] for name in inputs], sizes))
        table = _figures(codes, data, weights)
        table["inputs"] = [inputs] * len(table)
        sides = np.transpose(np.unravel_index(cells, sizes))
        table["cell"] = sides.tolist()
        is_named = (sides < np.subtract(sizes, 1)).all(axis=1)
        tables.append(table[is_named & (table["units"] >= FEWEST_LEVEL_ROWS)])
    found = pd.concat(tables).drop_duplicates(["impressions", "rate"])  # as a site and its domain

    def segment(row: pd.Series) -> Segment:
        sides = zip(row["inputs"], row["cell"], strict=True)
        return Segment(
            name=printable(" and ".join(f"{features[n].column} {names[n][at]}" for n, at in sides)),
            rows=row["rows"],
            impressions=round(row["impressions"]),
            click_rate=row["rate"],
            interval=wilson_interval(row["rate"], row["effective_rows"]),
        )

    return list(map(segment, _striking(found, float(np.average(data.clicked, weights=weights)))))


def _figures(codes: Codes, data: Dataset, weights: Floats) -> pd.DataFrame:
    """For each code. Its rows of one group are one unit, as in every other interval."""
    first_of_row = None if data.origins is None else ~pd.Index(data.origins).duplicated()
    rows, clicks = np.bincount(codes, first_of_row), weights * data.clicked
    if data.groups is not None:
        stride = codes.max() + 1
        units, keys = pd.factorize(data.groups * stride + codes)
        codes = keys % stride
        clicks, weights = (
            np.bincount(units, of_rows).astype(float) for of_rows in (clicks, weights)
        )
    impressions = np.bincount(codes, weights)
    rate = np.bincount(codes, clicks) / impressions
    variance = np.bincount(codes, (clicks - rate[codes] * weights) ** 2) / impressions**2
    by_kish = impressions**2 / np.bincount(codes, weights**2)
    effective = np.divide(rate * (1 - rate), variance, out=by_kish, where=variance > 1e-30)
    return pd.DataFrame(
        {
            "rows": rows,
            "units": np.bincount(codes),
            "impressions": impressions,
            "rate": rate,
            "effective_rows": np.minimum(effective, impressions),
        }
    )


def _striking(found: pd.DataFrame, average: float) -> Iterator[pd.Series]:
    """By the near end of an interval that is wide enough for how many were looked at."""
    z = NormalDist().inv_cdf(1 - 0.025 / max(len(found), 1))
    low, high = wilson_ends(found["rate"].to_numpy(), found["effective_rows"].to_numpy(), z)
    for beyond in (low - average, average - high):
        taken: Counter[Sequence[str]] = Counter()
        for place in np.argsort(-beyond)[: np.count_nonzero(beyond > 0)]:
            row = found.iloc[place]
            if taken[row["inputs"]] < _MOST_OF_THE_SAME_FEATURES:
                taken[row["inputs"]] += 1
                yield row
            if taken.total() == _MOST_EACH_WAY:
                break
