"""One training run: from a dataset to a model that is fitted, tested and described."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from importlib import metadata

import numpy as np
from threadpoolctl import threadpool_limits

from adclick.export.pipeline import pipeline_file
from adclick.ingest.columns.counts import conversions_beside
from adclick.ingest.dataset import Dataset
from adclick.ingest.source import Progress, no_progress
from adclick.registry.card import Card, DataSource, RowCounts, Training
from adclick.registry.version import HOLDOUT, PIPELINE, holdout_file
from adclick.report.page import render_report
from adclick.report.sample import Points
from adclick.text import figure
from adclick.training.describe import notes
from adclick.training.describe.effects import estimate_effects
from adclick.training.describe.segments import find_segments
from adclick.training.describe.spending import count_spending
from adclick.training.fitting import inputs
from adclick.training.fitting.learn import Learned, Learner
from adclick.training.options import TrainingOptions
from adclick.training.split import Split
from adclick.training.testing import Tested, put_to_test

_LIBRARIES = "adclick", "scikit-learn", "numpy", "pandas", "joblib"
_SAMPLE_ROWS = 1_000_000


@dataclass(frozen=True)
class Fitted:
    # Given the version's name, which is known only when it is saved.
    card: Callable[[str], Card]
    report: Callable[[Card], str]
    files: dict[str, bytes]
    tested: Tested


@dataclass(frozen=True)
class Recipe:
    """How a model is made, and of what."""

    learner: Learner
    training: Training
    # The name and the checksum of what the rows were read from.
    source: str
    checksum: str | None
    # Where the rows are only some of the visitors: all of them, with the clicks a model expects.
    population: Callable[[Learned], Dataset] | None = None
    # For the card, so they quote no cell.
    notes: Sequence[str] = ()


# Most matrices here are small, and threads that wait for them slow a busy machine tenfold.
@threadpool_limits.wrap(limits=1, user_api="blas")  # type: ignore[untyped-decorator]
def fit_model(
    data: Dataset,
    split: Split,
    options: TrainingOptions,
    recipe: Recipe,
    progress: Progress = no_progress,
) -> Fitted:
    train, test = data.take(split.train), data.take(split.test)
    empty_cells = inputs.empty_cells(data)
    target = options.target.model_copy(update={"written_as": data.click_word})
    options = replace(options, target=target)

    progress("Fitting", None)
    tested_model = recipe.learner(train)
    model = recipe.learner(data) if recipe.training.refitted else tested_model
    visitors = recipe.population(model) if recipe.population else train.for_all_visitors()
    progress("Testing", None)
    tested = put_to_test(tested_model, recipe.learner, data, split, visitors, options)
    threshold, holdout = tested.threshold, tested.holdout
    rows = RowCounts(
        read=data.table_rows + data.skipped,
        skipped=data.skipped,
        train=train.table_rows,
        test=test.table_rows,
    )
    if recipe.training.refitted:
        train = data

    progress("Estimating effects", None)
    effects, effect_notes = estimate_effects(model.features, train, options)
    remarks = [*recipe.notes, notes.on_shape(model, recipe.training)]
    remarks += notes.on_features(model, train, empty_cells, options.is_plain)
    remarks += notes.on_method(recipe.training, data, split)
    sample = visitors.take(_every_nth(visitors))
    parts = model.scorer.parts(sample.features)
    average_parts = {name: np.average(parts[name], weights=sample.weights) for name in parts}
    sway = {name: np.cov(parts[name], aweights=sample.weights, ddof=0) ** 0.5 for name in parts}
    # Every nth row of a very long table shows the same segments.
    counted = data if data.groups is not None else data.take(_every_nth(data))
    segments = find_segments(model, counted)
    if len(counted) < len(data):
        remarks.append(f"Segments are counted on a sample of {len(counted):,} rows.")
    honest = (f for f in model.features if f.column not in tested.evaluation.verdict.suspects)
    spending = count_spending(sorted(honest, key=lambda feature: -sway[feature.name]), data)
    bins = inputs.histograms(model.features, model.scorer, sample)
    files = {
        PIPELINE: pipeline_file(model.features, model.parameters, options.solver),
        HOLDOUT: holdout_file(holdout),
    }
    points = [
        Points.sample(rows.features, rows.clicked, rows.for_all_visitors().weights)
        for rows in (train, test)
    ]

    def card(version: str) -> Card:
        return Card(
            version=version,
            created_at=datetime.now(UTC),
            threshold=threshold.value,
            threshold_source=threshold.source,
            threshold_note=f"The threshold is {figure(threshold.value)}, {threshold.reason}.",
            costs=threshold.costs,
            features=model.features,
            target=options.target,
            data=DataSource(
                name=recipe.source,
                sha256=recipe.checksum,
                clicks=round(data.weights[data.clicked].sum()),
                non_clicks=round(data.weights[~data.clicked].sum()),
                empty_cells=empty_cells,
                conversion_columns=conversions_beside(target.column, data.header)
                if options.impressions
                else [],
            ),
            rows=rows,
            training=recipe.training.model_copy(update={"loss_by_epoch": model.loss_by_epoch}),
            evaluation=tested.evaluation,
            effects=effects,
            notes=remarks + effect_notes,
            parameters=model.parameters,
            average_parts=average_parts,
            sway=sway,
            segments=segments,
            spending=spending,
            histograms=bins,
            libraries={name: metadata.version(name) for name in _LIBRARIES},
            checksums={name: hashlib.sha256(file).hexdigest() for name, file in files.items()},
        )

    return Fitted(card, lambda card: render_report(card, holdout, *points), files, tested)


def _every_nth(data: Dataset) -> slice:
    """An odd step, since rows of counts alternate between clicks and non-clicks."""
    return slice(None, None, len(data) // (_SAMPLE_ROWS + 1) * 2 + 1)
