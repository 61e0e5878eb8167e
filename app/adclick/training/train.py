"""`adclick train`: from a file to a saved version."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

from adclick.background import in_background
from adclick.errors import MissingColumnError, option
from adclick.model.inputs import DEFAULT_FEATURES, FeatureSpec, Numeric, choose_features
from adclick.options import TrainingOptions
from adclick.registry.card import Card, Definition, contract
from adclick.registry.folder import ModelFolder
from adclick.tables.dataset import Dataset
from adclick.tables.header import Wanted
from adclick.tables.sampling import Budget
from adclick.tables.source import Progress, Table, no_progress
from adclick.tables.table import read_table
from adclick.text import figure, printable
from adclick.training.columns.choose import choose_columns
from adclick.training.fit import Provenance, Trained, fit_model
from adclick.training.fitting import inputs
from adclick.training.fitting.learn import learn
from adclick.training.promotion import publish
from adclick.training.recipe import (
    Recipe,
    baselines_of,
    chosen_by_user,
    target_of,
    threshold_choice,
    training_of,
)
from adclick.training.split import groups_of_copies, split_rows


class _Reading(NamedTuple):
    features: list[FeatureSpec]
    data: Dataset
    # Notes for the card on the columns taken and left, where adclick chose them.
    on_columns: list[str]


def train(
    file: Table,
    options: TrainingOptions,
    folder: ModelFolder | None,
    *,
    promote: bool = True,
    version: str | None = None,
    progress: Progress = no_progress,
) -> Trained:
    """Trains a model on the table, and saves it where a folder is given."""
    if folder:  # A folder that cannot be used is refused before the wait for the model.
        folder.trial()
    target = target_of(options)
    threshold = threshold_choice(options)
    features, data, on_columns = _read(file, options, progress)

    checksum = in_background(file.checksum)  # It runs while copies are sought and rows are split.
    if data.groups is None:
        data = replace(data, groups=groups_of_copies(data.features, data.clicked))
    data = data.having_kept(non_clicks=options.negative_sample_rate, clicks=1)
    split = split_rows(data, options, target.column)
    inputs.check_features(features, data.take(split.train))

    nullable = [*data.empty_cells(), *data.unknown_codes]
    predecessor = _predecessor(folder, contract(features, target)) if folder else None
    if predecessor:
        # The new model must take every request that its predecessor does.
        features = _optional_as_in(predecessor, features)
        nullable += predecessor.nullable
        data = _with_codes_of(predecessor, data)

    notes = []
    earlier = predecessor if isinstance(predecessor, Card) else None  # A blank one has no card.
    if threshold is None and earlier:
        threshold = chosen_by_user(earlier)
        if threshold is not None:
            notes.append(
                f"The threshold {figure(earlier.threshold)} carries over from {earlier.version}."
            )

    # A row of counts may be all that is known of an ad, so none is spared from the saved model.
    refitted = data.counts_impressions and len(split.test) > 0
    recipe = Recipe(
        features=features,
        training=training_of(options, group_column=data.group_column, refitted=refitted),
        nullable=nullable,
        target=target,
        threshold=threshold,
        baselines=baselines_of(options, features),
    )
    earlier_is_current = folder and earlier and earlier.version == folder.current()
    provenance = Provenance(
        source=_printable_name(file),
        checksum=checksum.result(),
        rival=earlier if earlier_is_current else None,
        notes=on_columns,
        inherited_key=predecessor.inherited_key if predecessor else None,
    )
    fitter = partial(learn, recipe=recipe)
    trained: Trained = fit_model(data, split, recipe, fitter, provenance, progress)
    if earlier:
        notes += _on_moved_threshold(earlier, trained.card)
    trained = replace(trained, notes=trained.notes + notes)
    progress("Saving", None)
    return publish(trained, folder, promote, version) if folder else trained


def _printable_name(file: Table) -> str:
    """Returns the table's name, with a replacement character for each byte that is not UTF-8."""
    as_on_disk = file.name.encode(errors="surrogateescape")
    return printable(as_on_disk.decode(errors="replace"))


def _on_moved_threshold(earlier: Card, new: Card) -> list[str]:
    """Returns a note if the threshold has moved by enough to show."""
    before = figure(earlier.threshold)
    after = figure(new.threshold)
    if before == after:
        return []
    return [f"The threshold moves from {before} in {earlier.version} to {after}."]


def _read(file: Table, options: TrainingOptions, progress: Progress) -> _Reading:
    """Reads the features that are named, or else the default pair, or else adclick's choice."""

    def read(features: list[FeatureSpec], advice: str | None = None) -> Dataset:
        return read_table(
            file,
            features,
            target_of(options),
            Budget.of(features, options.max_rows, training_of(options).is_plain, options.seed),
            impressions=options.impressions,
            spend=options.spend,
            time_column=options.time_column,
            group=options.group,
            skip_bad_rows=options.skip_bad_rows,
            advice=advice,
            progress=progress,
        )

    named = choose_features(options.features or (), options.categorical or ())
    if named:
        baselines_of(options, named)  # This refuses a bad baseline before the slow read.
        choices = f"{option('features')}, {option('categorical')} and {option('target')}"
        data = read(named, advice=f"Choose columns with {choices}.")
        return _Reading(named, data, on_columns=[])

    pair = list(DEFAULT_FEATURES)
    excluded = options.exclude or ()
    if not any(Wanted(feature.column, feature.name).places(excluded) for feature in pair):
        advice = f"Mend the header, or name the outcome with {option('target')} to use the others."
        try:
            return _Reading(pair, read(pair, advice), on_columns=[])
        except MissingColumnError as error:
            # Half of the pair, with no sign that other columns are meant, is a mistake.
            missing = [feature for feature in pair if feature.column in error.columns]
            if len(missing) == 1 and options.target is None:
                raise

    progress("Choosing columns", None)
    choice = choose_columns(file, options)
    data = read(choice.features)
    data = replace(data, notes=[*data.notes, choice.how_to_change])
    return _Reading(choice.features, data, choice.notes)


def _optional_as_in(predecessor: Definition, features: list[FeatureSpec]) -> list[FeatureSpec]:
    optional = {feature.name for feature in predecessor.features if feature.optional}
    return [spec.replacing(optional=spec.name in optional) for spec in features]


def _with_codes_of(predecessor: Definition, data: Dataset) -> Dataset:
    """Returns the rows with the earlier codes for unknown too, since callers still send them."""
    codes = dict(data.unknown_codes)
    for feature in predecessor.features:
        if isinstance(feature, Numeric) and feature.unknown_codes:
            low = data.features[feature.name].min()
            high = data.features[feature.name].max()
            # A code within the new range has become a real value.
            beyond = [code for code in feature.unknown_codes if not low <= code <= high]
            own = codes.get(feature.name, [])
            codes[feature.name] = sorted({*own, *beyond})
    return replace(data, unknown_codes=codes)


def _predecessor(folder: ModelFolder, wanted: str) -> Definition | None:
    """Returns the model with the `wanted` contract: the current one, or else the newest."""
    for version in [None, *reversed(folder.versions())]:  # None stands for the current one.
        card = folder.readable_card(version)
        if card and card.contract == wanted and not card.is_generated:
            return card
    return None
