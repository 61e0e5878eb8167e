"""What a column means for a model, where that shows only beside the outcome or other columns."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

from adclick.ingest.columns.kinds import Usable
from adclick.model.arrays import Floats
from adclick.model.inputs import Kind
from adclick.model.names import snake_case
from adclick.training.columns.leaks import rises_with

_HOUR_NAME = re.compile(
    r"(^|_)(hour|hora|heure|stunde|ora|uur|godzina|час)(_|$)|時間帯|小时|시간대"
)
_POSITION_NAME = re.compile(r"posi[tczç]i?[oóãe]|pozycja|позиция|掲載順位|排名|게재_?순위")
_LINK_OR_ID = r"(https?://|www\.)\S+|\w{0,3}:?\d+|[0-9a-f-]{16,}"


def kind_of_numbers(
    column: str, numbers: pd.Series, clicks: Floats, impressions: Floats | None
) -> Kind | None:
    """How a column of numbers is taken, or None where it may measure the result.

    Beside counts of impressions most numbers do, so there one must show that it is a setting.
    """
    is_whole = not (numbers % 1).any()
    if impressions is None:
        return "categorical" if is_whole and _rates_jump(numbers, clicks) else "numeric"
    name = snake_case(column)
    if _POSITION_NAME.search(name) and numbers.max() > 1:
        return "numeric"
    if is_whole and _HOUR_NAME.search(name) and numbers.nunique() <= 24:
        return "categorical"
    if is_whole and _has_no_tail(numbers) and not rises_with(numbers, [clicks, impressions], 0.8):
        return "categorical"
    return None


def _rates_jump(numbers: pd.Series, clicks: Floats) -> bool:
    """Whether neighbouring values click as unlike as distant ones, which a quantity's do not."""
    by_value = pd.Series(clicks).groupby(numbers.to_numpy()).agg(["mean", "size"])
    common = by_value[by_value["size"] >= 10]
    if len(common) < 8 or common["size"].sum() < numbers.count() / 2:
        return False
    jumps, rates = common["mean"].diff() ** 2, common["mean"]
    by_chance = clicks.var() * (1 / common["size"]).rolling(2).sum()
    beyond_chance = (jumps > 9 * by_chance).sum()
    return bool(beyond_chance >= max(3, len(common) / 10) and jumps.mean() > rates.var())


def _has_no_tail(numbers: pd.Series) -> bool:
    """A measure crowds at one value, or thins out toward its largest. Codes and hours do not."""
    rows = numbers.value_counts().sort_index()
    is_spread = rows.max() <= rows.sum() / 3 and rows.median() >= 4
    return bool(is_spread and rows.iloc[-2:].min() >= max(3, rows.median() / 6))


def repeats(columns: Mapping[str, Usable]) -> dict[str, str]:
    """Each column that says what a more readable one does, and that one's name."""
    is_opaque = {
        name: column.levels.cat.categories[:100].astype(str).str.fullmatch(_LINK_OR_ID).mean() > 0.5
        for name, column in columns.items()
    }
    codes = {name: pd.factorize(c.levels, use_na_sentinel=False)[0] for name, c in columns.items()}

    def says_the_same(name: str, other: str) -> bool:
        if "numeric" in (columns[name].kind, columns[other].kind):
            return bool(columns[name].values.equals(columns[other].values))
        if not is_opaque[name] or is_opaque[other]:
            return np.array_equal(codes[name], codes[other])
        # A few ads may share a name, while each has an id and a link of its own.
        ids, names = codes[name].max() + 1, codes[other].max() + 1
        is_near = 0.8 * ids <= names <= ids
        return bool(is_near and len(pd.unique(codes[name] * names + codes[other])) == ids)

    kept: list[str] = []
    found = {}
    for name in sorted(columns, key=lambda name: (is_opaque[name], "name" not in name.lower())):
        if same := next((other for other in kept if says_the_same(name, other)), None):
            found[name] = same
        else:
            kept.append(name)
    return found
