"""Who clicks: the levels, ranges and pairs whose click rate lies furthest from the average."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from scipy.special import betainc, ndtri, stdtr

from adclick.evaluation.uncertainty import Z, wilson_ends, wilson_interval
from adclick.model.arrays import Codes, Floats
from adclick.model.terms.pair import Side
from adclick.model.terms.term import FEWEST_LEVEL_ROWS
from adclick.registry.card import Segment
from adclick.tables.dataset import Dataset
from adclick.text import printable
from adclick.training.fitting.learn import Learned

_MOST_EACH_WAY, _MOST_OF_THE_SAME_FEATURES = 5, 2
# The share of tables of pure noise that show a segment.
_FALSE_ALARMS = 0.05


def find_segments(model: Learned, data: Dataset) -> list[Segment]:
    """Returns the segments above the average and then those below, the most striking first."""
    features = {feature.name: feature for feature in model.features}
    weights = np.ascontiguousarray(data.for_all_visitors().weights)
    places, names = {}, {}
    for name, feature in features.items():
        values = feature.read_all(data.features[name])[0]
        side = Side.of(feature, values, weights)
        places[name], names[name] = side.places({name: values}), side.names(feature)
    tables = []
    for inputs in [*((name,) for name in features), *model.pairs]:
        sizes = [len(names[name]) + 1 for name in inputs]  # The last place is for pooled levels.
        codes, cells = pd.factorize(np.ravel_multi_index([places[name] for name in inputs], sizes))
        table = _figures(codes, data, weights)
        table["inputs"] = [inputs] * len(table)
        sides = np.transpose(np.unravel_index(cells, sizes))
        table["cell"] = sides.tolist()
        is_named = (sides < np.subtract(sizes, 1)).all(axis=1)
        is_large = table["units"] >= FEWEST_LEVEL_ROWS
        if data.counts_impressions and (table["rows"] == 1).all():
            # With a row for each ad, no row can stray from its level, so its impressions count.
            table["effective_rows"] = table["impressions"]
            is_large = table["impressions"] >= FEWEST_LEVEL_ROWS
        tables.append(table[is_named & is_large])
    found = pd.concat(tables, ignore_index=True)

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
    """Returns each code's figures. Its rows of one group are one unit, as in every interval."""
    rows = np.bincount(codes, data.starts_a_row)
    # The test goes by the impressions in the file, which may be fewer than those they stand for.
    clicks, in_file = weights * data.clicked, data.weights
    clicks_in_file = in_file * data.clicked
    if data.groups is not None:
        stride = codes.max() + 1
        units, keys = pd.factorize(data.groups * stride + codes)
        codes = keys % stride
        clicks, weights, in_file, clicks_in_file = (
            np.bincount(units, of_rows).astype(float)
            for of_rows in (clicks, weights, in_file, clicks_in_file)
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
            "tail": _tails(codes, clicks_in_file, in_file),
        }
    )


def _tails(codes: Codes, clicks: Floats, impressions: Floats) -> Floats:
    """Returns each code's chance of a rate so far to its side of the average, were all alike.

    It is the exact binomial tail, as a mid-p-value. Where clicks are rare, a normal approximation
    would take a single click for a discovery.
    """
    shown, average = np.bincount(codes, impressions), clicks.sum() / impressions.sum()
    rate = np.bincount(codes, clicks) / shown
    correlation, degrees_of_freedom = _correlation(codes, clicks, impressions)
    design_effect = 1 + correlation * (np.bincount(codes, impressions**2) / shown - 1)
    # A large segment draws the average toward itself, so a small distance from it says more.
    trials = shown / design_effect / (1 - shown / shown.sum()).clip(1e-9)
    hits, misses = rate * trials, (1 - rate) * trials
    above = betainc(hits, misses + 1, average) + betainc(hits + 1, misses, average)
    below = betainc(misses, hits + 1, 1 - average) + betainc(misses + 1, hits, 1 - average)
    tails: Floats = np.minimum(above, below) / 2
    # Student's t allows for a correlation that rests on few units.
    return stdtr(degrees_of_freedom, ndtri(tails)) if correlation else tails


def _correlation(codes: Codes, clicks: Floats, impressions: Floats) -> tuple[float, int]:
    """Returns the intraclass correlation of a unit's impressions, and its degrees of freedom.

    It is Williams's estimate, from all units: one segment's may be too few to show their spread.
    """
    shown = np.bincount(codes, impressions)
    rate = (np.bincount(codes, clicks) / shown)[codes]
    varies = (rate > 0) & (rate < 1)
    rate, clicks, impressions = rate[varies], clicks[varies], impressions[varies]
    free = 1 - impressions / shown[codes[varies]]
    if (repeats := free @ (impressions - 1)) <= 0:
        return 0, 0
    pearson = np.sum((clicks - rate * impressions) ** 2 / (impressions * rate * (1 - rate)))
    return float(np.clip((pearson - free.sum()) / repeats, 0, 1)), round(free.sum())


def _striking(found: pd.DataFrame, average: float) -> Iterator[pd.Series]:
    """Yields the segments that pass a test with Bonferroni's correction for how many were tried.

    They are ranked by the near end of an interval that is as strict, so that small ones count less.
    """
    level = _FALSE_ALARMS / 2 / max(len(found), 1)
    low, high = wilson_ends(found["rate"], found["effective_rows"], Z)
    for side, is_clear in ((1, low > average), (-1, high < average)):
        # Two segments can hold the same rows, as a site and its domain do.
        clear = found[is_clear & (found["tail"] < level)].drop_duplicates(["impressions", "rate"])
        ends = wilson_ends(clear["rate"], clear["effective_rows"], -ndtri(level))
        near_end = ends[0] if side > 0 else ends[1]
        taken: Counter[Sequence[str]] = Counter()
        for place in np.argsort(-side * near_end.to_numpy()):
            row = clear.iloc[place]
            if taken[row["inputs"]] < _MOST_OF_THE_SAME_FEATURES:
                taken[row["inputs"]] += 1
                yield row
            if taken.total() == _MOST_EACH_WAY:
                break
