"""Who clicks: the levels, ranges and pairs whose click rate lies furthest from the average.

A unit is what counts as one independent observation: a row, or the rows of a group in one segment.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import betainc, ndtri, stdtr

from adclick.evaluation.uncertainty import Z, wilson_ends, wilson_interval
from adclick.model.arrays import Codes, Floats
from adclick.model.inputs import Feature
from adclick.model.terms.pair import Side
from adclick.model.terms.term import FEWEST_LEVEL_ROWS
from adclick.registry.card import Segment
from adclick.tables.dataset import Dataset
from adclick.text import printable
from adclick.training.fitting.learn import Learned

_MOST_EACH_WAY = 5
_MOST_OF_THE_SAME_FEATURES = 2
# The share of tables of pure noise that show a segment.
_FALSE_ALARMS = 0.05


@dataclass(frozen=True)
class _Partition:
    """The rows, parted by one feature's levels or ranges."""

    # Each row's place in `phrases`. Pooled levels get the place after the last.
    places: Codes
    # Words for each level or range, such as "Device is mobile".
    phrases: list[str]

    @classmethod
    def by(cls, feature: Feature, data: Dataset, weights: Floats) -> Self:
        values, _ = feature.read_all(data.features[feature.name])
        side = Side.of(feature, values, weights)
        return cls(
            places=side.places({feature.name: values}),
            phrases=[f"{feature.column} {name}" for name in side.names(feature)],
        )


@dataclass(frozen=True)
class _Units:
    """Each unit's segment, clicks and impressions. The arrays have the shape (units,)."""

    segments: Codes
    clicks: Floats
    impressions: Floats

    def total(self, of_units: Floats) -> Floats:
        """Returns the sum in each segment, of shape (segments,)."""
        return np.bincount(self.segments, of_units).astype(float, copy=False)


@dataclass(frozen=True)
class _Correlation:
    value: float
    degrees_of_freedom: int


def find_segments(model: Learned, data: Dataset) -> list[Segment]:
    """Returns the segments above the average and then those below, the most striking first."""
    weights = np.ascontiguousarray(data.for_all_visitors().weights)
    partitions = {}
    for feature in model.features:
        partitions[feature.name] = _Partition.by(feature, data, weights)
    singles = [(name,) for name in partitions]
    tables = []
    for inputs in [*singles, *model.pairs]:
        tables.append(_candidates(inputs, partitions, data, weights))
    candidates = pd.concat(tables, ignore_index=True)
    average = float(np.average(data.clicked, weights=weights))
    return [_segment(row, partitions) for row in _striking(candidates, average)]


def _segment(row: pd.Series, partitions: dict[str, _Partition]) -> Segment:
    phrases = [
        partitions[name].phrases[place]
        for name, place in zip(row["inputs"], row["places"], strict=True)
    ]
    return Segment(
        name=printable(" and ".join(phrases)),
        rows=row["rows"],
        impressions=round(row["impressions"]),
        click_rate=row["rate"],
        interval=wilson_interval(row["rate"], row["effective_rows"]),
    )


def _candidates(
    inputs: tuple[str, ...], partitions: dict[str, _Partition], data: Dataset, weights: Floats
) -> pd.DataFrame:
    """Returns the figures of each segment of one or two features that is large enough to test."""
    crossed = [partitions[name] for name in inputs]
    pooled_places = np.array([len(partition.phrases) for partition in crossed])
    segment_of_row, places = _cross(crossed, sizes=pooled_places + 1)

    table = _figures(segment_of_row, data, weights)
    table["inputs"] = [inputs] * len(table)
    table["places"] = places.tolist()
    is_named = (places < pooled_places).all(axis=1)
    is_large = table["units"] >= FEWEST_LEVEL_ROWS
    if data.counts_impressions and (table["rows"] == 1).all():
        # With a row for each ad, no row can stray from its level, so its impressions count.
        table["effective_rows"] = table["impressions"]
        is_large = table["impressions"] >= FEWEST_LEVEL_ROWS
    return table[is_named & is_large]


def _cross(partitions: list[_Partition], sizes: Codes) -> tuple[Codes, Codes]:
    """Returns each row's segment, and the segments' places, of shape (segments, partitions).

    A segment is a combination of places that some row has. `sizes` counts each partition's places.
    """
    shape = sizes.tolist()
    places_of_rows = [partition.places for partition in partitions]
    cell_of_row = np.ravel_multi_index(places_of_rows, shape)
    segment_of_row, cells = pd.factorize(cell_of_row)
    places = np.unravel_index(cells, shape)
    return segment_of_row, np.transpose(places)


def _figures(segment_of_row: Codes, data: Dataset, weights: Floats) -> pd.DataFrame:
    """Returns a row of figures for each segment. `weights` are those for all visitors."""
    segments = segment_of_row
    unit_of_row = None
    if data.groups is not None:
        count = segment_of_row.max() + 1
        unit_of_row, keys = pd.factorize(data.groups * count + segment_of_row)
        segments = keys % count

    def by_unit(of_rows: Floats) -> Floats:
        if unit_of_row is None:
            return of_rows
        return np.bincount(unit_of_row, of_rows).astype(float)

    units = _Units(segments, by_unit(weights * data.clicked), by_unit(weights))
    # The test goes by the impressions in the file, which may be fewer than those they stand for.
    in_file = _Units(segments, by_unit(data.weights * data.clicked), by_unit(data.weights))
    impressions = units.total(units.impressions)
    rate = units.total(units.clicks) / impressions
    return pd.DataFrame(
        {
            "rows": np.bincount(segment_of_row, data.starts_a_row),
            "units": np.bincount(segments),
            "impressions": impressions,
            "rate": rate,
            "effective_rows": _effective_sizes(units, impressions, rate),
            "p_value": _p_values(in_file),
        }
    )


def _effective_sizes(units: _Units, impressions: Floats, rate: Floats) -> Floats:
    """Returns each segment's effective sample size: rate (1 - rate) / variance of the rate.

    The variance is the delta method's, for a ratio of sums over units with n impressions each:

        variance = sum((clicks - rate n)²) / sum(n)²

    Where that is 0, Kish's size stands in: sum(n)² / sum(n²).
    """
    residuals = units.clicks - rate[units.segments] * units.impressions
    variance = units.total(residuals**2) / impressions**2
    by_kish = impressions**2 / units.total(units.impressions**2)
    sizes = np.divide(rate * (1 - rate), variance, out=by_kish, where=variance > 1e-30)
    return np.asarray(np.minimum(sizes, impressions))


def _p_values(units: _Units) -> Floats:
    """Returns each segment's chance of a rate so far to its side of the average, were all alike.

    It is the exact binomial tail, as a mid-p-value: the mean of P(X >= hits) and P(X > hits).
    Where clicks are rare, a normal approximation would take a single click for a discovery.
    The trials are the impressions over the design effect, 1 + correlation (sum(n²) / sum(n) - 1).
    """
    shown = units.total(units.impressions)
    rate = units.total(units.clicks) / shown
    average = units.clicks.sum() / units.impressions.sum()
    correlation = _intraclass_correlation(units, shown, rate)
    unit_size = units.total(units.impressions**2) / shown
    design_effect = 1 + correlation.value * (unit_size - 1)
    # A large segment draws the average toward itself, so a small distance from it says more.
    share_outside = (1 - shown / shown.sum()).clip(1e-9)
    trials = shown / design_effect / share_outside

    hits = rate * trials
    misses = (1 - rate) * trials
    above = _mid_p(hits, misses, average)
    below = _mid_p(misses, hits, 1 - average)
    p_values: Floats = np.minimum(above, below)
    if correlation.value:
        # Student's t allows for a correlation that rests on few units.
        p_values = stdtr(correlation.degrees_of_freedom, ndtri(p_values))
    return p_values


def _mid_p(hits: Floats, misses: Floats, chance: float) -> Floats:
    """Returns the upper binomial tail. The incomplete beta function takes fractional counts."""
    at_least: Floats = betainc(hits, misses + 1, chance)
    more: Floats = betainc(hits + 1, misses, chance)
    return (at_least + more) / 2


def _intraclass_correlation(units: _Units, shown: Floats, rate: Floats) -> _Correlation:
    """Returns how alike a unit's impressions are, given each segment's impressions and rate.

    It is Williams's estimate, from all units: one segment's may be too few to show their spread.
    With a unit's n impressions and its leverage h, which is its share of its segment:

        correlation = (Pearson's chi-square - sum(1 - h)) / sum((1 - h) (n - 1))
    """
    has_both_outcomes = (rate > 0) & (rate < 1)
    varies = has_both_outcomes[units.segments]
    segments = units.segments[varies]
    clicks = units.clicks[varies]
    impressions = units.impressions[varies]
    freedom = 1 - impressions / shown[segments]
    repeats = freedom @ (impressions - 1)
    if repeats <= 0:
        return _Correlation(0, degrees_of_freedom=0)
    expected = rate[segments] * impressions
    variances = expected * (1 - rate[segments])
    chi_square = np.sum((clicks - expected) ** 2 / variances)
    estimate = (chi_square - freedom.sum()) / repeats
    return _Correlation(
        value=float(np.clip(estimate, 0, 1)),
        degrees_of_freedom=round(freedom.sum()),
    )


def _striking(candidates: pd.DataFrame, average: float) -> Iterator[pd.Series]:
    """Yields the segments that pass a test with Bonferroni's correction for how many were tried.

    They are ranked by the near end of an interval that is as strict, so that small ones count less.
    """
    alpha = _FALSE_ALARMS / 2 / max(len(candidates), 1)
    is_significant = candidates["p_value"] < alpha
    low, high = _wilson_ends(candidates, Z)
    strict_z = -ndtri(alpha)

    # Two segments can hold the same rows, as a site and its domain do.
    same_rows = ["impressions", "rate"]
    above = candidates[is_significant & (low > average)].drop_duplicates(same_rows)
    strict_low, _ = _wilson_ends(above, strict_z)
    yield from _first_few(above, order=np.argsort(-strict_low))

    below = candidates[is_significant & (high < average)].drop_duplicates(same_rows)
    _, strict_high = _wilson_ends(below, strict_z)
    yield from _first_few(below, order=np.argsort(strict_high))


def _wilson_ends(segments: pd.DataFrame, z: float) -> tuple[Floats, Floats]:
    """Returns the lower and the upper end of each segment's interval."""
    low, high = wilson_ends(segments["rate"], segments["effective_rows"], z)
    return low.to_numpy(), high.to_numpy()


def _first_few(segments: pd.DataFrame, order: Codes) -> Iterator[pd.Series]:
    """Yields the first segments in this order, and lets no feature or pair fill the list."""
    taken: Counter[Sequence[str]] = Counter()
    for place in order:
        row = segments.iloc[place]
        if taken[row["inputs"]] < _MOST_OF_THE_SAME_FEATURES:
            taken[row["inputs"]] += 1
            yield row
        if taken.total() == _MOST_EACH_WAY:
            return
