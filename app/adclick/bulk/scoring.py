"""The columns that are added to a block of rows."""

from collections import Counter
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa

from adclick.bulk.order_check import OrderCheck
from adclick.errors import AdclickError, option
from adclick.ingest.blocks import Block
from adclick.ingest.faults import Why
from adclick.ingest.header import Wanted
from adclick.ingest.rows import FeatureColumns, why_required
from adclick.model.arrays import Bools
from adclick.model.inputs import Categorical
from adclick.model.scorer import Scorer
from adclick.registry.card import Card
from adclick.text import listed, quoted

_ALWAYS_ADDED = {
    "probability": "float64",
    "prediction": "int8",
    "not_scored": "string",
    "out_of_range": "string",
}


@dataclass
class Tally:
    added_columns: list[str]
    description: str = ""
    rows: int = 0
    not_scored: int = 0
    out_of_range: Counter[str] = field(default_factory=Counter)
    # Only where the likeliest rows are asked for.
    order: OrderCheck | None = None


class Scoring:
    def __init__(
        self,
        card: Card,
        threshold: float,
        choose: str | None = None,
        click_value: float | None = None,
    ) -> None:
        if click_value is not None and not 0 <= click_value < 1e15:
            raise AdclickError(f"{option('click_value')} takes an amount of 0 or more.")
        self.card, self._click_value = card, click_value
        self._scorer, self._threshold = Scorer(card.features, card.parameters), threshold
        self._chosen = None if choose is None else _category(card, choose)
        # The features that the table must hold.
        self.given = [feature for feature in card.features if feature is not self._chosen]
        best = {f"best_{self._chosen.name}": "string"} if self._chosen else {}
        bid = {} if click_value is None else {"max_bid": "float64"}
        self.added = pa.schema(_ALWAYS_ADDED | best | bid)

    def score(self, block: Block, columns: FeatureColumns, tally: Tally) -> list[pa.Array]:
        reasons = np.full(len(block.lines), None, dtype=object)
        refused = np.zeros(len(block.lines), dtype=bool)

        def complain(at_fault: Bools, why: Why) -> None:
            for row in np.flatnonzero(at_fault & ~refused).tolist():
                reasons[row], refused[row] = why(row), True

        complain(np.isin(block.lines, block.totals), lambda row: "a total, not a visitor")
        columns.add(block, complain)
        values = pd.DataFrame(columns.take(), pd.RangeIndex(len(refused)), copy=False)
        for feature in self.given:
            if not feature.accepts_null:
                complain(values[feature.name].isna().to_numpy(), partial(why_required, feature))

        more = []
        if category := self._chosen:
            codes = np.broadcast_to(self._scorer.best_levels(values, category), len(refused))
            values[category.name] = pd.Categorical.from_codes(codes, category.levels)
            more.append(pa.array(category.levels).take(pa.array(codes, mask=refused)))
        probabilities, flags = self._scorer.score_and_flag(values)
        if self._click_value is not None:
            more.append(pa.array(probabilities * self._click_value, mask=refused))
        tally.rows += len(refused)
        tally.not_scored += int(refused.sum())
        unseen = {name: flagged & ~refused for name, flagged in flags.items()}
        if tally.order:
            tally.order.add(values, probabilities[~refused], unseen)
        outside = np.full(len(refused), "", dtype=object)
        for name, flagged in unseen.items():
            if len(rows := np.flatnonzero(flagged)):
                tally.out_of_range[name] += len(rows)
                outside[rows] += np.where(outside[rows] == "", name, f" {name}")
        return [
            pa.array(probabilities, mask=refused),
            pa.array((probabilities >= self._threshold).astype(np.int8), mask=refused),
            pa.array(reasons, pa.string()),
            pa.array(outside, pa.string(), mask=outside == ""),
            *more,
        ]


def _category(card: Card, name: str) -> Categorical:
    categories = [f for f in card.features if isinstance(f, Categorical) and f.levels]
    for category in categories:
        if Wanted(category.column, category.name).places([name]):
            return category
    known = listed([category.name for category in categories]) or "none"
    raise AdclickError(
        f"{option('choose')} takes a category of the model, not {quoted(name)}. It has {known}."
    )
