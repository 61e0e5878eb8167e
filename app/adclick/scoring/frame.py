"""Scoring a pandas DataFrame."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from adclick.errors import DataError
from adclick.model.arrays import Codes, Floats
from adclick.model.inputs import Categorical, Numeric
from adclick.model.scorer import probabilities_of
from adclick.scoring.predict import A_TOTAL, Scoring, Tally, as_in_training, count_places
from adclick.tables.blocks import Faults
from adclick.tables.columns.categories import may_be_a_rounded_id
from adclick.tables.features import FeatureColumns
from adclick.tables.formats.frame import TableFrame, column_name
from adclick.tables.header import Wanted, places_of
from adclick.tables.labels import is_total_label


def predict_frame(table: TableFrame, scoring: Scoring, details: bool) -> pd.DataFrame:
    """Returns each row's prediction. A bad row is refused, or with `details` gets its reason.

    An export's total is no fault, since its counts prove it. It gets no prediction.
    """
    values = None if details else _clean_values(table, scoring)
    if values is not None:
        probabilities = probabilities_of(scoring.card.parameters.log_odds(values))
        predictions = (probabilities >= scoring.threshold).astype(int)
        added = {"probability": probabilities, "prediction": predictions}
        return pd.DataFrame(added, table.frame.index, copy=False)
    columns = FeatureColumns(table, scoring.given, [])
    source = as_in_training(table, columns, scoring.card)
    tally = Tally(scoring.added.names)
    batches = [
        pa.record_batch(scoring.score(block, columns, tally), schema=scoring.added)
        for block in source.blocks(list(columns.places.values()))
    ]
    scored = pa.Table.from_batches(batches, scoring.added).to_pandas().set_axis(table.frame.index)
    if details:
        return scored.astype({"prediction": "Int64"})
    reasons = scored["not_scored"]
    is_bad = reasons.notna().to_numpy()
    if count_places(scoring.card, source.header):
        is_bad = is_bad & (reasons != A_TOTAL).to_numpy(bool)
    if is_bad.any():
        faults = Faults(source.locate)
        faults.add(np.arange(len(scored)), is_bad, lambda at: reasons.iloc[at])
        raise DataError(
            f"{table.name} has {faults.describe()}\nMend them, or pass details=True to leave "
            "them unscored, with the reason in the column not_scored."
        )
    whole_numbers = "Int64" if tally.not_scored else "int64"
    return scored[["probability", "prediction"]].astype({"prediction": whole_numbers})


def _clean_values(table: TableFrame, scoring: Scoring) -> dict[str, Any] | None:
    """Returns the inputs' values, or None if the reader may have anything to parse or to refuse.

    Most frames are clean, and the reader's set-up would take far longer than their scoring.
    """
    frame = table.frame
    features = scoring.given
    header = list(map(column_name, frame.columns.tolist()))
    places = places_of([Wanted(feature.column, feature.name) for feature in features], header)
    has_options = table.renamed or table.decimal or any(frame.index.names)
    if has_options or not len(frame) or any(len(found) != 1 for found in places):
        return None
    may_hold_totals = len(frame) > 2 and count_places(scoring.card, header)
    if may_hold_totals:
        return None
    columns = [column.array for _, column in frame.items()]
    ends = (column[row] for column in columns if column.dtype.kind == "O" for row in (0, -1))
    if any(isinstance(cell, str) and is_total_label(cell) for cell in ends):
        return None
    values = {}
    for feature, (place,) in zip(features, places, strict=True):
        read: Any = _numbers if isinstance(feature, Numeric) else _codes
        if (found := read(feature, columns[place])) is None:
            return None
        values[feature.name] = found
    return values


def _numbers(feature: Numeric, column: Any) -> Floats | None:
    if column.dtype.name not in ("float64", "int64"):
        return None
    numbers = feature.without_codes(np.asarray(column, float))
    lowest = max(feature.lowest, feature.plausible.low)
    is_fine = (numbers >= lowest) & (numbers <= feature.plausible.high)
    if is_fine.all() or (feature.accepts_null and np.isnan(numbers[~is_fine]).all()):
        return numbers
    return None


def _codes(feature: Categorical, column: Any) -> Codes | None:
    if column.dtype.name not in ("str", "int64", "category"):
        return None
    # Among a few rows, finding the distinct cells would take longer than reading them all.
    rows, distinct = column.factorize(False) if len(column) > 100 else (slice(None), column)
    cells = [None if cell != cell else cell for cell in distinct.tolist()]
    if not {str, int, type(None)}.issuperset(map(type, cells)):
        return None
    codes, are_new = feature.read_all(cells)
    if any(may_be_a_rounded_id(str(cells[place])) for place in np.flatnonzero(are_new)):
        return None
    return codes[rows] if feature.accepts_null or len(feature.levels) not in codes else None
