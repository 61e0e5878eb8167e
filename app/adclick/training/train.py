"""`adclick train`: from a file to a saved version."""

from dataclasses import replace
from functools import partial

from adclick.background import in_background
from adclick.errors import MissingColumnError, option
from adclick.ingest.dataset import Dataset
from adclick.ingest.header import Wanted
from adclick.ingest.sampling import Budget
from adclick.ingest.source import Progress, Table, no_progress
from adclick.ingest.table import read_table
from adclick.model.inputs import DEFAULT_FEATURES, FeatureSpec
from adclick.registry.card import Card, Definition, Training, contract
from adclick.registry.folder import ModelFolder
from adclick.text import figure, printable
from adclick.training.columns.choose import choose_columns
from adclick.training.columns.copies import groups_of_copies
from adclick.training.fit import Recipe, Trained, fit_model
from adclick.training.fitting import inputs
from adclick.training.fitting.learn import learn
from adclick.training.options import TrainingOptions
from adclick.training.promotion import publish
from adclick.training.split import Split, split_rows
from adclick.training.threshold import chosen_by_user


def train(
    file: Table,
    options: TrainingOptions,
    folder: ModelFolder | None,
    *,
    skip_bad_rows: bool = False,
    promote: bool = True,
    version: str | None = None,
    progress: Progress = no_progress,
) -> Trained:
    """A model of the table. With no folder, it is not saved."""
    if folder:  # A bucket that cannot be used is refused before the wait for the model.
        folder.current()
    features, table, on_columns = _read(file, options, skip_bad_rows, progress)
    checksum = in_background(file.checksum)
    if table.groups is None:
        table = replace(table, groups=groups_of_copies(table.features, table.clicked))
    table = table.having_kept(non_clicks=options.negative_sample_rate, clicks=1)
    options, notes = replace(options, features=features, exclude=[]), []
    predecessor = _predecessor(folder, options) if folder else None
    earlier = predecessor if isinstance(predecessor, Card) else None
    if options.threshold is None and earlier and chosen_by_user(earlier) is not None:
        options = replace(options, threshold=chosen_by_user(earlier))
        notes.append(
            f"The threshold {figure(earlier.threshold)} carries over from {earlier.version}."
        )
    options = replace(options, keep_nullable=[*table.empty_cells()])
    if predecessor:
        options = options.for_the_callers_of(predecessor)
    split = split_rows(table, options)
    inputs.check_features(features, table.take(split.train))
    recipe = Recipe(
        learner=partial(learn, options=options),
        training=_record(options, table, split),
        source=printable(file.name.encode(errors="surrogateescape").decode(errors="replace")),
        checksum=checksum.result(),
        rival=earlier if folder and earlier and earlier.version == folder.current() else None,
        notes=on_columns,
        inherited_key=predecessor.inherited_key if predecessor else None,
    )
    trained: Trained = fit_model(table, split, options, recipe, progress)
    if earlier and figure(earlier.threshold) != figure(trained.card.threshold):
        notes.append(
            f"The threshold moves from {figure(earlier.threshold)} in {earlier.version} "
            f"to {figure(trained.card.threshold)}."
        )
    trained = replace(trained, notes=trained.notes + notes)
    progress("Saving", None)
    return publish(trained, folder, promote, version) if folder else trained


def _read(
    file: Table, options: TrainingOptions, skip_bad_rows: bool, progress: Progress
) -> tuple[list[FeatureSpec], Dataset, list[str]]:
    """The features that are named, or else the default pair, or else those that adclick chooses.

    With them come the table, and notes for the card on which columns were taken and left.
    """

    def read(features: list[FeatureSpec], advice: str | None = None) -> Dataset:
        return read_table(
            file,
            features,
            options.target,
            Budget.of(features, options.max_rows, options.is_plain, options.seed),
            impressions=options.impressions,
            spend=options.spend,
            time_column=options.time_column,
            group=options.group,
            skip_bad_rows=skip_bad_rows,
            advice=advice,
            progress=progress,
        )

    if options.features:
        choices = f"{option('features')}, {option('categorical')} and {option('target')}"
        return (
            options.features,
            read(options.features, advice=f"Choose columns with {choices}."),
            [],
        )
    pair = list(DEFAULT_FEATURES)
    if not any(Wanted(feature.column, feature.name).places(options.exclude) for feature in pair):
        advice = f"Mend the header, or name the outcome with {option('target')} to use the others."
        try:
            return pair, read(pair, advice=advice), []
        except MissingColumnError as error:
            # Half of the pair, and no sign that other columns are meant: that is a slip.
            if sum(f.column in error.columns for f in pair) == 1 and not options.names_target:
                raise
    progress("Choosing columns", None)
    features, (*on_columns, how_to_change) = choose_columns(file, options)
    table = read(features)
    return features, replace(table, notes=[*table.notes, how_to_change]), on_columns


def _record(options: TrainingOptions, table: Dataset, split: Split) -> Training:
    return Training(
        test_size=options.test_size,
        seed=options.seed,
        time_column=options.time_column,
        group_column=table.group_column,
        impressions_column=options.impressions,
        plain=options.is_plain,
        # A row may be all that is known of an ad, so none can be spared from the saved model.
        refitted=table.origins is not None and len(split.test) > 0,
        scaler=options.scaler,
        solver=options.solver,
        negative_sample_rate=options.negative_sample_rate,
    )


def _predecessor(folder: ModelFolder, options: TrainingOptions) -> Definition | None:
    """The model of the same features and target: the current one, or else the newest."""
    wanted = contract(options.features, options.target)
    cards = map(folder.readable_card, [None, *reversed(folder.versions())])
    return next((card for card in cards if card and card.contract == wanted), None)
