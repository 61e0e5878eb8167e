"""What the card says, in sentences, of how the rows were used."""

import pandas as pd

from adclick.model.arrays import Codes
from adclick.model.inputs import Categorical, OutcomeWords
from adclick.model.terms import Curve
from adclick.model.terms.term import FEWEST_LEVEL_ROWS
from adclick.registry.card import Training
from adclick.tables.dataset import Dataset
from adclick.tables.sampling import on_sample
from adclick.text import counted, exact, figure, listed, percent, quoted
from adclick.training.fitting.inputs import MOST_LEVELS
from adclick.training.fitting.learn import Learned
from adclick.training.split import Split

_MOST_PAIRS_NAMED = 3


def on_shape(model: Learned, training: Training, words: OutcomeWords) -> str:
    """Returns a note on what kind of model training or retraining settled on."""
    if training.rate_only and training.from_blank:
        return (
            f"Nothing is shown to predict {words.many} yet, so the model answers the {words.rate} "
            "for every visitor. Retrain when there is more feedback."
        )
    if training.rate_only:
        return (
            f"The model is {training.builds_on} at the feedback's overall {words.rate}. One that "
            "learned more from the feedback ranked the test rows worse."
        )
    if training.builds_on and not training.from_blank:
        return (
            f"The model is {training.builds_on}, moved as far as the new feedback shows. Its "
            "effects and segments describe that feedback alone."
        )
    if training.plain:
        return "The model is plain, as asked: straight lines, no pairs, and the default penalty."
    return _on_search(model)


def _on_search(model: Learned) -> str:
    columns = {feature.name: feature.column for feature in model.features}
    curves = [term for term in model.parameters.terms if isinstance(term, Curve)]
    taken = []
    if model.shape.own_cs:
        taken.append("a penalty of its own for each term")
    elif model.shape.c < 1:
        taken.append(f"a penalty {1 / model.shape.c:,.0f} times the default")
    if curves:
        taken.append(_on_curves(curves, columns))
    if model.pairs:
        taken.append(_on_pairs(model.pairs, columns))
    if not taken:
        return "Training kept the plain model: no other penalty, curve or pair showed a gain."
    return f"Training took what showed a gain: {'; '.join(taken)}."


def _on_curves(curves: list[Curve], columns: dict[str, str]) -> str:
    """Returns a phrase that names the curves' columns. `columns` has each by its feature's name."""
    curved = [columns[curve.inputs[0]] for curve in curves]
    noun = "a curve" if len(curves) == 1 else "curves"
    return f"{noun} for {listed(curved, 5)}"


def _on_pairs(pairs: list[tuple[str, ...]], columns: dict[str, str]) -> str:
    """Returns a phrase that names the first pairs, which are the strongest, and counts the rest."""
    named = []
    for one, other in pairs[:_MOST_PAIRS_NAMED]:
        named.append(f"{quoted(columns[one])} with {quoted(columns[other])}")
    if len(pairs) > len(named):
        return f"{len(pairs)} pairs, of which the strongest are {', '.join(named)}"
    noun = "pair" if len(pairs) == 1 else "pairs"
    return f"the {noun} {', '.join(named)}"


def on_features(
    model: Learned, train: Dataset, empty_cells: dict[str, int], plain: bool
) -> list[str]:
    """Returns notes on codes for unknown, empty cells and pooled levels."""
    notes = []
    for feature in model.features:
        if feature.kind == "numeric" and feature.unknown_codes:
            codes = " and ".join(map(exact, feature.unknown_codes))
            notes.append(
                f"In {quoted(feature.column)}, {codes} stands for unknown. It counts as an empty "
                "cell, in training and in scoring."
            )
    gaps = [feature.column for feature in model.features if feature.name in empty_cells]
    if gaps:
        cells = counted(sum(empty_cells.values()), "empty cell")
        notes.append(
            f"Imputed {cells} in {listed(gaps, 5)}: a "
            "number as the median, a category as a level of its own."
        )
    pooled = _pooled_levels(model, train)
    if pooled:
        levels = counted(sum(pooled.values()), "level")
        unit = "impressions" if train.counts_impressions else "rows"
        cap = f" or for being beyond the cap of {MOST_LEVELS}" if plain else ""
        notes.append(
            f"Pooled {levels} of {listed(list(pooled), 5)}, for having under "
            f"{FEWEST_LEVEL_ROWS} {unit}{cap}."
        )
    return notes


def _pooled_levels(model: Learned, train: Dataset) -> dict[str, int]:
    """Returns the number of levels without a weight of their own, for each column that has some."""
    pooled = {}
    for feature in model.features:
        if isinstance(feature, Categorical):
            levels = train.features[feature.name].dropna().unique().tolist()
            _, is_pooled = feature.read_all(levels)
            if is_pooled.any():
                pooled[feature.column] = int(is_pooled.sum())
    return pooled


def on_method(training: Training, data: Dataset, split: Split) -> list[str]:
    """Returns notes on how the rows were split, weighted and sampled."""
    notes = []
    if training.refitted:
        notes.append(
            "The figures are those of the tested fit. The saved model also learned from the test "
            "rows."
        )
    if training.since:
        notes.append(
            f"Tastes have changed, so the model follows the feedback since "
            f"{training.since:%Y-%m-%d %H:%M} UTC, wherever that differs from the earlier."
        )
    if training.builds_on and data.chances is not None and data.chances.min() < 1:
        notes.append(
            "Mostly the likelier visitors were shown the ad. The rate, the threshold and the "
            "figures are corrected for that, and describe all recorded visitors."
        )
    if data.counts_impressions:
        notes.append("The figures count impressions, and their intervals count each row as one.")
    if data.groups is not None and (data.group_column or not data.counts_impressions):
        notes.append(_on_groups(data.groups, data.group_column, split))
    if split.method == "cross_validation":
        why = "The table has no row to spare for a test. " if training.test_size else ""
        notes.append(f"{why}Every row trained the model, so the evaluation is cross-validated.")
    if data.sampled_from:
        notes.append(on_sample(data, training.negative_sample_rate))
    if training.negative_sample_rate < 1:
        notes.append(
            f"The file kept {percent(training.negative_sample_rate)} of its non-clicks. The "
            "probabilities are corrected for that, and the evaluation counts each non-click "
            f"{figure(1 / training.negative_sample_rate)} times."
        )
    return notes


def _on_groups(groups: Codes, column: str | None, split: Split) -> str:
    alike = f"Rows with the same {quoted(column)}" if column else "Rows that are copies"
    apart = "" if split.method == "time_split" else "stay on one side of each split, and "
    count = counted(len(pd.unique(groups)), "group")
    return f"{alike} {apart}count as one in the intervals: {count}."
