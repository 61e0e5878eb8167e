"""One training run: from a dataset to a model that is fitted, tested and described."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from importlib import metadata
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from adclick.background import in_background
from adclick.evaluation.metrics import Evaluation
from adclick.evaluation.scores import Scores
from adclick.model.inputs import Categorical, Feature
from adclick.model.scorer import values_of
from adclick.model.terms import Pair
from adclick.registry.card import Card, DataSource, RowCounts
from adclick.registry.version import HOLDOUT, PIPELINE, holdout_file
from adclick.report.chart import Points
from adclick.report.page import render_report
from adclick.tables.columns.known_names import counts_results
from adclick.tables.dataset import Dataset
from adclick.tables.source import Progress, no_progress
from adclick.training.describe import notes
from adclick.training.describe.effects import estimate_effects
from adclick.training.describe.segments import find_segments
from adclick.training.describe.spending import count_spending, mixes_results, period_of
from adclick.training.fitting import inputs
from adclick.training.fitting.learn import Fitter, Learned
from adclick.training.pipeline import pipeline_file
from adclick.training.recipe import Recipe
from adclick.training.split import Split
from adclick.training.testing import Rival, put_to_test, rival_on

_LIBRARIES = "adclick", "scikit-learn", "numpy", "pandas", "joblib"
_SAMPLE_ROWS = 1_000_000
_ROWS_TO_RANK_PAIRS = 50_000


@dataclass(frozen=True)
class Provenance:
    """The origin of a model: where its rows come from, and which model it follows."""

    # The name and the checksum of what the rows were read from.
    source: str
    checksum: str | None
    # The current model, where it takes the same features. It is tested beside the new one.
    rival: Card | None
    # Where the rows are only some visitors, this gives all, with the clicks that a model expects.
    population: Callable[[Learned], Dataset] | None = None
    # These notes go on the card, so they must quote no cell.
    notes: Sequence[str] = ()
    inherited_key: str | None = None


@dataclass(frozen=True)
class Trained:
    """A model with all that its run found, before or after it is saved."""

    card: Card
    files: dict[str, bytes]
    render: Callable[[Card], str]
    previous: Rival | None
    # Notes on how the rows were read. They may quote cells, so the card does not keep them.
    notes: list[str]
    # Why a saved version was not promoted.
    objection: str | None = None

    def report(self) -> str:
        return self.render(self.card)


# Most matrices here are small, and threads that wait for them slow a busy machine tenfold.
@threadpool_limits.wrap(limits=1, user_api="blas")  # type: ignore[untyped-decorator]
def fit_model(
    data: Dataset,
    split: Split,
    recipe: Recipe,
    fitter: Fitter,
    provenance: Provenance,
    progress: Progress = no_progress,
) -> Trained:
    """Fits a model, tests it, and writes its card. Nothing is saved yet."""
    train = data.take(split.train)
    test = data.take(split.test)
    fitted_on = data if recipe.training.refitted else train
    target = recipe.target.model_copy(update={"written_as": data.click_word})
    recipe = replace(recipe, target=target)

    progress("Fitting", None)
    tested = fitter(train)
    model = tested if fitted_on is train else fitter(data)
    # The effects are a fit of their own, which runs on another core.
    estimating = in_background(
        estimate_effects, model.features, fitted_on, recipe.baselines, target.words.one
    )
    visitors = provenance.population(model) if provenance.population else train.for_all_visitors()

    progress("Testing", None)
    threshold, holdout, evaluation = put_to_test(tested, fitter, data, split, visitors, recipe)
    previous = _tested_rival(provenance.rival, test if len(test) else data, holdout, evaluation)

    progress("Estimating effects", None)
    sample = visitors.every_nth(_SAMPLE_ROWS)
    model = _with_strongest_pairs_first(model, sample.every_nth(_ROWS_TO_RANK_PAIRS))
    parts = _parts_of_log_odds(model, sample)
    leaks = evaluation.verdict.suspects
    strongest_first = [feature for feature in model.features if feature.column not in leaks]
    strongest_first.sort(key=lambda feature: -parts.sway[feature.name])
    # A sample would split the groups, and they are the units of a segment's interval.
    counted = data if data.groups is not None else data.every_nth(_SAMPLE_ROWS)
    segments = [] if mixes_results(data) else find_segments(model, counted)
    files = {
        PIPELINE: pipeline_file(model.features, model.parameters, recipe.training.solver),
        HOLDOUT: holdout_file(holdout),
    }
    effects, effect_notes = estimating.result()
    if len(counted) < len(data):
        effect_notes.append(f"Segments are counted on a sample of {len(counted):,} rows.")

    source = _source(data, model.features, recipe, provenance)
    card = Card(
        version="unsaved",
        created_at=datetime.now(UTC),
        threshold=threshold.value,
        threshold_source=threshold.source,
        threshold_note=threshold.note,
        costs=threshold.costs,
        features=model.features,
        target=target,
        parameters=model.parameters,
        inherited_key=provenance.inherited_key,
        data=source,
        rows=_row_counts(data, train, test),
        training=recipe.training.model_copy(update={"loss_by_epoch": model.loss_by_epoch}),
        evaluation=evaluation,
        effects=effects,
        notes=[
            *provenance.notes,
            notes.on_shape(model, recipe.training, target.words),
            *notes.on_features(model, fitted_on, source.empty_cells, recipe.training.is_plain),
            *notes.on_method(recipe.training, data, split),
            *effect_notes,
        ],
        average_parts=parts.average,
        sway=parts.sway,
        segments=segments,
        spending=count_spending(strongest_first, data),
        histograms=inputs.histograms(model.features, model.scorer, sample),
        libraries={name: metadata.version(name) for name in _LIBRARIES},
        checksums={name: hashlib.sha256(file).hexdigest() for name, file in files.items()},
    )
    training_points = _points(fitted_on)
    test_points = _points(test)

    def render(card: Card) -> str:
        return render_report(card, holdout, training_points, test_points)

    return Trained(card, files, render, previous, data.notes)


def _tested_rival(
    rival: Card | None, scored: Dataset, holdout: Scores, evaluation: Evaluation
) -> Rival | None:
    """Returns the current model's results on the rows that tested the new one."""
    # Cross-validation scores no row of a table that is too small for it.
    if not rival or len(scored) != len(holdout.clicked):
        return None
    return rival_on(scored, rival, holdout, evaluation)


def _with_strongest_pairs_first(model: Learned, visitors: Dataset) -> Learned:
    """Returns the model with its pairs in the order in which the notes and the report take them."""
    pairs = [term for term in model.parameters.terms if isinstance(term, Pair)]
    others = [term for term in model.parameters.terms if not isinstance(term, Pair)]
    values = values_of(model.features, visitors.features)
    pairs.sort(key=lambda pair: -pair.strength(values, visitors.weights))
    return replace(model, parameters=model.parameters.replacing(terms=[*others, *pairs]))


class _Parts(NamedTuple):
    """By feature: the mean of its part of the log-odds, and that part's standard deviation."""

    average: dict[str, float]
    sway: dict[str, float]


def _parts_of_log_odds(model: Learned, visitors: Dataset) -> _Parts:
    average = {}
    sway = {}
    for name, part in model.scorer.parts(visitors.features).items():
        variance = np.cov(part, aweights=visitors.weights, ddof=0)
        average[name] = float(np.average(part, weights=visitors.weights))
        sway[name] = float(variance**0.5)
    return _Parts(average, sway)


def _row_counts(data: Dataset, train: Dataset, test: Dataset) -> RowCounts:
    return RowCounts(
        read=data.sampled_from or data.table_rows + data.skipped,
        skipped=data.skipped,
        train=train.table_rows,
        test=test.table_rows,
        left_out=data.left_out,
        coverage=data.coverage,
    )


def _points(rows: Dataset) -> Points:
    return Points(rows.features, rows.clicked, rows.for_all_visitors().weights)


def _source(
    data: Dataset, features: Sequence[Feature], recipe: Recipe, provenance: Provenance
) -> DataSource:
    """Returns what the card says of the whole table, of which `data` may be a sample."""
    non_clicks_kept, clicks_kept = data.kept
    clicks = data.weights[data.clicked].sum() / clicks_kept
    non_clicks = data.weights[~data.clicked].sum() / non_clicks_kept
    usual = {feature.name: feature.column for feature in recipe.features}
    names_no_kinds = "result_kind" not in data.context.rows
    return DataSource(
        name=provenance.source,
        sha256=provenance.checksum,
        clicks=round(clicks),
        # This is the table's own count, though the table may have kept only a share of non-clicks.
        non_clicks=round(non_clicks * recipe.training.negative_sample_rate),
        empty_cells=data.empty_cells(),
        columns={name: own for name, own in data.columns.items() if own != usual[name]},
        spellings=_other_spellings(data, features),
        conversion_columns=data.context.conversion_columns,
        period=period_of(data),
        mixes_results=mixes_results(data),
        lacks_result_kinds=counts_results(recipe.target.column) and names_no_kinds,
    )


def _other_spellings(data: Dataset, features: Sequence[Feature]) -> dict[str, list[str]]:
    """Returns the table's other spellings of levels, for each category that has some."""
    spellings = {}
    for feature in features:
        if isinstance(feature, Categorical):
            texts = feature.other_spellings(data.spellings.get(feature.name, []))
            if texts:
                spellings[feature.name] = texts
    return spellings
