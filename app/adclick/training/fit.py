"""One training run: from a table to a model that is fitted, tested and described, but not saved."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from typing import Any

import pandas as pd

from adclick.evaluation.metrics import Costs, evaluate
from adclick.evaluation.scores import Scores
from adclick.features import Categorical, Feature
from adclick.ingest.source import Progress, no_progress
from adclick.ingest.table import Table
from adclick.registry.card import Card, DataSource, RowCounts, Training
from adclick.registry.folding import fold
from adclick.registry.version import library_versions
from adclick.scoring import Scorer
from adclick.text import counted, figure, percent, quoted
from adclick.training import cross_validation, profile
from adclick.training.effects import estimate_effects
from adclick.training.options import TrainingOptions
from adclick.training.pipeline import FEWEST_LEVEL_ROWS, MOST_LEVELS, fit_pipeline, probabilities_of
from adclick.training.split import Split
from adclick.training.threshold import choose_threshold


@dataclass(frozen=True)
class Fitted:
    card: Card
    pipeline: Any
    holdout: Scores
    table: Table
    split: Split


def fit_model(
    table: Table,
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
    out_of_fold = cache(lambda: cross_validation.out_of_fold(rows, clicked, gaps, options))
    threshold = choose_threshold(options.threshold, click_rate, out_of_fold)
    if len(split.test):
        probabilities = probabilities_of(pipeline, table.features.iloc[split.test])
        holdout = Scores(probabilities, table.clicked[split.test], non_click_weight)
    else:
        holdout = out_of_fold()
    costs = options.threshold if isinstance(options.threshold, Costs) else None
    evaluation = evaluate(holdout, threshold.value, split.method, click_rate, costs)
    if split.method != "time_split":  # shuffled folds would train on the future
        spread = cross_validation.repeated(
            table.features, table.clicked, gaps, options, threshold.value
        )
        evaluation = evaluation.model_copy(update={"cross_validation": spread})

    progress("Estimating effects", None)
    effects, effect_notes = estimate_effects(features, rows, clicked, options.baselines)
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
            scaler=options.scaler,
            solver=options.solver,
            negative_sample_rate=options.negative_sample_rate,
            loss_by_epoch=losses,
        ),
        evaluation=evaluation,
        effects=effects,
        notes=_feature_notes(features, rows, empty_cells)
        + _method_notes(options, split)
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


def _method_notes(options: TrainingOptions, split: Split) -> list[str]:
    notes = []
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
