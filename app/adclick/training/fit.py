"""One training run: from a dataset to a model that is fitted, tested and described."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from importlib import metadata

import numpy as np
from threadpoolctl import threadpool_limits

from adclick.ingest.dataset import Dataset
from adclick.ingest.source import Progress, no_progress
from adclick.registry.card import Card, DataSource, RowCounts, Training
from adclick.registry.version import HOLDOUT, PIPELINE, holdout_file
from adclick.report.page import render_report
from adclick.report.sample import Points
from adclick.text import figure
from adclick.training import notes, profile
from adclick.training.effects import estimate_effects
from adclick.training.export import pipeline_file
from adclick.training.learn import learn
from adclick.training.options import TrainingOptions
from adclick.training.segments import find_segments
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


# Most matrices here are small, and threads that wait for them slow a busy machine tenfold.
@threadpool_limits.wrap(limits=1, user_api="blas")  # type: ignore[untyped-decorator]
def fit_model(
    data: Dataset,
    split: Split,
    options: TrainingOptions,
    source: tuple[str, str | None],
    progress: Progress = no_progress,
) -> Fitted:
    """`source` is the name and the checksum of what `data` was read from."""
    train, test = data.take(split.train), data.take(split.test)
    profile.check_features(options.features, train.features)
    empty_cells = profile.empty_cells(data)
    target = options.target.model_copy(update={"written_as": data.click_word})
    options = replace(options, target=target, keep_nullable=[*empty_cells, *options.keep_nullable])

    progress("Fitting", None)
    model = learn(train, options)
    progress("Testing", None)
    tested = put_to_test(model, data, train, test, split.method, options)
    threshold, holdout = tested.threshold, tested.holdout
    rows = RowCounts(
        read=data.table_rows + data.skipped,
        skipped=data.skipped,
        train=train.table_rows,
        test=test.table_rows,
    )
    if options.on_feedback:
        model, train = learn(data, options), data

    progress("Estimating effects", None)
    effects, effect_notes = estimate_effects(model.features, train, options)
    remarks = [notes.on_shape(model, options)]
    remarks += notes.on_features(model, train, empty_cells, options.is_plain)
    remarks += notes.on_method(options, data, split)
    sample = train.take(_every_nth(train))
    parts = model.scorer.parts(sample.features)
    average_parts = {name: np.average(parts[name], weights=sample.weights) for name in parts}
    sway = {name: np.cov(parts[name], aweights=sample.weights, ddof=0) ** 0.5 for name in parts}
    # Every nth row of a very long table shows the same segments.
    counted = data if data.groups is not None else data.take(_every_nth(data))
    segments = find_segments(model, counted, options.negative_sample_rate)
    if len(counted) < len(data):
        remarks.append(f"Segments are counted on a sample of {len(counted):,} rows.")
    bins = profile.histograms(model.features, model.scorer, sample, options.negative_sample_rate)
    files = {
        PIPELINE: pipeline_file(model.features, model.parameters, options.solver),
        HOLDOUT: holdout_file(holdout),
    }
    points = (
        Points.sample(train.features, train.clicked, train.weights),
        Points.sample(test.features, test.clicked, test.weights),
    )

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
                name=source[0],
                sha256=source[1],
                clicks=round(data.weights[data.clicked].sum()),
                non_clicks=round(data.weights[~data.clicked].sum()),
                empty_cells=empty_cells,
            ),
            rows=rows,
            training=Training(
                test_size=options.test_size,
                seed=options.seed,
                time_column=options.time_column,
                group_column=data.group_column,
                impressions_column=options.impressions,
                plain=options.is_plain,
                since=options.since,
                scaler=options.scaler,
                solver=options.solver,
                negative_sample_rate=options.negative_sample_rate,
                loss_by_epoch=model.loss_by_epoch,
            ),
            evaluation=tested.evaluation,
            effects=effects,
            notes=remarks + effect_notes,
            parameters=model.parameters,
            average_parts=average_parts,
            sway=sway,
            segments=segments,
            histograms=bins,
            libraries={name: metadata.version(name) for name in _LIBRARIES},
            checksums={name: hashlib.sha256(file).hexdigest() for name, file in files.items()},
        )

    return Fitted(card, lambda card: render_report(card, holdout, *points), files, tested)


def _every_nth(data: Dataset) -> slice:
    """An odd step, since rows of counts alternate between clicks and non-clicks."""
    return slice(None, None, len(data) // (_SAMPLE_ROWS + 1) * 2 + 1)
