"""`adclick train`: from a file to a saved version."""

from dataclasses import replace
from functools import partial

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
    target, threshold, notes = target_of(options), threshold_choice(options), []
    features, table, on_columns = _read(file, options, progress)
    checksum = in_background(file.checksum)  # It runs while copies are sought and rows are split.
    if table.groups is None:
        table = replace(table, groups=groups_of_copies(table.features, table.clicked))
    table = table.having_kept(non_clicks=options.negative_sample_rate, clicks=1)
    split = split_rows(table, options, target.column)
    inputs.check_features(features, table.take(split.train))

    nullable = [*table.empty_cells(), *table.unknown_codes]
    if predecessor := _predecessor(folder, contract(features, target)) if folder else None:
        # The new model must take every request that its predecessor does.
        optional = {feature.name for feature in predecessor.features if feature.optional}
        features = [spec.replacing(optional=spec.name in optional) for spec in features]
        nullable += predecessor.nullable
        table = _with_codes_of(predecessor, table)
    earlier = predecessor if isinstance(predecessor, Card) else None
    if threshold is None and earlier and (threshold := chosen_by_user(earlier)) is not None:
        notes.append(
            f"The threshold {figure(earlier.threshold)} carries over from {earlier.version}."
        )

    # A row of counts may be all that is known of an ad, so none is spared from the saved model.
    refitted = table.counts_impressions and len(split.test) > 0
    training = training_of(options, group_column=table.group_column, refitted=refitted)
    recipe = Recipe(
        features, training, nullable, target, threshold, baselines_of(options, features)
    )
    provenance = Provenance(
        source=printable(file.name.encode(errors="surrogateescape").decode(errors="replace")),
        checksum=checksum.result(),
        rival=earlier if folder and earlier and earlier.version == folder.current() else None,
        notes=on_columns,
        inherited_key=predecessor.inherited_key if predecessor else None,
    )
    fitter = partial(learn, recipe=recipe)
    trained: Trained = fit_model(table, split, recipe, fitter, provenance, progress)
    if earlier and figure(earlier.threshold) != figure(trained.card.threshold):
        notes.append(
            f"The threshold moves from {figure(earlier.threshold)} in {earlier.version} "
            f"to {figure(trained.card.threshold)}."
        )
    trained = replace(trained, notes=trained.notes + notes)
    progress("Saving", None)
    return publish(trained, folder, promote, version) if folder else trained


def _read(
    file: Table, options: TrainingOptions, progress: Progress
) -> tuple[list[FeatureSpec], Dataset, list[str]]:
    """Returns the features, the table, and notes for the card on the columns taken and left.

    The features are those that are named, or else the default pair, or else adclick's choice.
    """

    def read(features: list[FeatureSpec], advice: str | None = None) -> Dataset:
        return read_table(
            file,
            features,
            target_of(options),
            Budget.of(features, options.max_rows, options.is_plain, options.seed),
            impressions=options.impressions,
            spend=options.spend,
            time_column=options.time_column,
            group=options.group,
            skip_bad_rows=options.skip_bad_rows,
            advice=advice,
            progress=progress,
        )

    if named := choose_features(options.features or (), options.categorical or ()):
        baselines_of(options, named)  # This refuses a bad baseline before the slow read.
        choices = f"{option('features')}, {option('categorical')} and {option('target')}"
        return named, read(named, advice=f"Choose columns with {choices}."), []
    pair = list(DEFAULT_FEATURES)
    if not any(
        Wanted(feature.column, feature.name).places(options.exclude or ()) for feature in pair
    ):
        advice = f"Mend the header, or name the outcome with {option('target')} to use the others."
        try:
            return pair, read(pair, advice=advice), []
        except MissingColumnError as error:
            # Half of the pair, with no sign that other columns are meant, is a mistake.
            if sum(f.column in error.columns for f in pair) == 1 and options.target is None:
                raise
    progress("Choosing columns", None)
    features, (*on_columns, how_to_change) = choose_columns(file, options)
    table = read(features)
    return features, replace(table, notes=[*table.notes, how_to_change]), on_columns


def _with_codes_of(predecessor: Definition, table: Dataset) -> Dataset:
    """Returns the table with the earlier codes for unknown too, since callers still send them."""
    codes = dict(table.unknown_codes)
    for number in predecessor.features:
        if isinstance(number, Numeric) and number.unknown_codes:
            values = table.features[number.name]
            beyond = [c for c in number.unknown_codes if not values.min() <= c <= values.max()]
            codes[number.name] = sorted({*codes.get(number.name, []), *beyond})
    return replace(table, unknown_codes=codes)


def _predecessor(folder: ModelFolder, wanted: str) -> Definition | None:
    """Returns the model with the `wanted` contract: the current one, or else the newest."""
    cards = map(folder.readable_card, [None, *reversed(folder.versions())])
    return next((card for card in cards if card and card.contract == wanted), None)
