"""One training run: from a table to a model that is fitted, tested and described, but not saved."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from adclick.evaluation.metrics import Costs, evaluate
from adclick.evaluation.scores import Scores
from adclick.ingest.dataset import Dataset
from adclick.ingest.source import Progress, no_progress
from adclick.model.inputs import Categorical, Feature
from adclick.model.scorer import Scorer
from adclick.registry.card import Card, DataSource, RowCounts, Training
from adclick.registry.folding import fold
from adclick.registry.version import library_versions
from adclick.text import counted, figure, percent, quoted
from adclick.training import cross_validation, profile
from adclick.training.effects import estimate_effects
from adclick.training.leaks import how_it_leaks
from adclick.training.options import TrainingOptions
from adclick.training.pipeline import FEWEST_LEVEL_ROWS, MOST_LEVELS, fit_pipeline, probabilities_of
from adclick.training.split import Split
from adclick.training.threshold import choose_threshold


@dataclass(frozen=True)
class Fitted:
    card: Card
    pipeline: Any
    holdout: Scores
    table: Dataset
    split: Split


def fit_model(
    table: Dataset,
    split: Split,
    options: TrainingOptions,
    source_name: str,
    source_checksum: Callable[[], str | None] = lambda: None,
    progress: Progress = no_progress,
) -> Fitted:
    rows, clicked = table.features.iloc[split.train], table.clicked[split.train]
    profile.check_features(options.features, rows)
    empty_cells = {name: int(n) for name, n in table.features.isna().sum().items() if n}
    gaps = [*empty_cells, *options.keep_nullable]
    non_click_weight = 1 / options.negative_sample_rate
    click_rate = float(clicked.sum() / (clicked.sum() + (~clicked).sum() * non_click_weight))

    progress("Fitting", None)
    pipeline, losses = fit_pipeline(rows, clicked, gaps, options)
    parameters = fold(pipeline)
    features = [
        profile.describe_feature(spec, rows[spec.name], spec.name in gaps, parameters)
        for spec in options.features
    ]
    scorer = Scorer(features, parameters)

    progress("Testing", None)
    out_of_fold = cache(lambda: cross_validation.out_of_fold(table, split.train, gaps, options))
    of_clicks, _ = scorer.score_columns(
        rows.iloc[np.flatnonzero(clicked)[:: len(rows) // 10**6 + 1]]
    )
    threshold = choose_threshold(options.threshold, click_rate, of_clicks, out_of_fold)
    if len(split.test):
        probabilities = probabilities_of(pipeline, table.features.iloc[split.test])
        holdout = cross_validation.scores_of(table, split.test, probabilities, options)
    else:
        holdout = out_of_fold()
    costs = options.threshold if isinstance(options.threshold, Costs) else None
    evaluation = evaluate(holdout, threshold.value, split.method, click_rate, costs)
    leaks = {f.column: how_it_leaks(table.features[f.name], table.clicked) for f in features}
    evaluation = evaluation.suspecting({column: how for column, how in leaks.items() if how})
    if split.method != "time_split":  # shuffled folds would train on the future
        spread = cross_validation.repeated(table, gaps, options, threshold.value)
        evaluation = evaluation.model_copy(update={"cross_validation": spread})

    progress("Estimating effects", None)
    groups = None if table.groups is None else table.groups[split.train]
    effects, effect_notes = estimate_effects(features, rows, clicked, groups, options.baselines)
    population = rows[profile.population_sample(clicked, options.negative_sample_rate)]
    card = Card(
        version="unsaved",
        created_at=datetime.now(UTC),
        threshold=threshold.value,
        threshold_source=threshold.source,
        threshold_note=f"The threshold is {figure(threshold.value)}, {threshold.reason}.",
        costs=costs,
        features=features,
        target=options.target,
        data=DataSource(
            name=source_name,
            sha256=source_checksum(),
            clicks=int(table.clicked.sum()),
            non_clicks=int((~table.clicked).sum()),
            empty_cells=empty_cells,
        ),
        rows=RowCounts(
            read=len(table.clicked) + table.skipped,
            skipped=table.skipped,
            train=len(split.train),
            test=len(split.test),
        ),
        training=Training(
            test_size=options.test_size,
            seed=options.seed,
            time_column=options.time_column,
            group_column=table.group_column,
            scaler=options.scaler,
            solver=options.solver,
            negative_sample_rate=options.negative_sample_rate,
            loss_by_epoch=losses,
        ),
        evaluation=evaluation,
        effects=effects,
        notes=_feature_notes(features, rows, empty_cells)
        + _method_notes(options, table, split)
        + effect_notes,
        parameters=parameters,
        average_parts={name: scorer.column_parts(name, rows[name]).mean() for name in rows},
        histograms=profile.histograms(features, population, scorer.score_columns(population)[0]),
        libraries=library_versions(),
        checksums={},
    )
    return Fitted(card, pipeline, holdout, table, split)


def _feature_notes(
    features: list[Feature], rows: pd.DataFrame, empty_cells: dict[str, int]
) -> list[str]:
    notes = []
    for feature in features:
        column = quoted(feature.column)
        if empty := empty_cells.get(feature.name):
            filling = "a level of their own" if isinstance(feature, Categorical) else "the median"
            notes.append(f"{column} has {counted(empty, 'empty cell')}, imputed as {filling}.")
        if isinstance(feature, Categorical) and (
            pooled := rows[feature.name].nunique() - len(feature.levels)
        ):
            notes.append(
                f"{column} has {counted(pooled, 'level')} pooled as one, for having under "
                f"{FEWEST_LEVEL_ROWS} rows or for being beyond the cap of {MOST_LEVELS}."
            )
    return notes


def _method_notes(options: TrainingOptions, table: Dataset, split: Split) -> list[str]:
    notes = []
    if table.groups is not None:
        column = table.group_column
        alike = f"Rows with the same {quoted(column)}" if column else "Rows that are copies"
        apart = "" if split.method == "time_split" else "stay on one side of each split, and "
        groups = counted(len(pd.unique(table.groups)), "group")
        notes.append(f"{alike} {apart}count as one in the intervals: {groups}.")
    if split.method == "cross_validation":
        why = "The table has no row to spare for a test. " if options.test_size else ""
        notes.append(f"{why}Every row trained the model, so the evaluation is cross-validated.")
    if options.negative_sample_rate < 1:
        notes.append(
            f"The file kept {percent(options.negative_sample_rate)} of its non-clicks. The "
            "probabilities are corrected for that, and the evaluation counts each non-click "
            f"{figure(1 / options.negative_sample_rate)} times."
        )
    return notes
