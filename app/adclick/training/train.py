"""`adclick train`: from a file to a saved version."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from adclick.errors import MissingColumnError, option
from adclick.ingest.dataset import Dataset
from adclick.ingest.header import Wanted
from adclick.ingest.source import Progress, Table, no_progress
from adclick.ingest.table import read_table
from adclick.model.inputs import DEFAULT_FEATURES, Feature, FeatureSpec
from adclick.model.names import column_key
from adclick.registry.card import Card, Training, contract
from adclick.registry.folder import ModelFolder
from adclick.text import figure, printable, quoted
from adclick.training.columns.choose import choose_columns
from adclick.training.columns.copies import groups_of_copies
from adclick.training.fit import Recipe, fit_model
from adclick.training.fitting import inputs
from adclick.training.fitting.learn import learn
from adclick.training.options import TrainingOptions
from adclick.training.promotion import publish
from adclick.training.split import Split, split_rows
from adclick.training.testing import Rival, Tested, rival_on
from adclick.training.threshold import chosen_by_user


@dataclass(frozen=True)
class Trained:
    card: Card
    # Why a saved version was not promoted.
    objection: str | None
    # Of the file and the earlier model. They quote cells, so the card does not keep them.
    notes: list[str]
    report: Callable[[], str]
    # The model that was current, on the new one's test rows, where it takes the same features.
    previous: Rival | None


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
    """With no folder, nothing is saved."""
    features, table, on_columns = _read(file, options, skip_bad_rows, progress)
    options = replace(options, features=features, exclude=[])
    if table.groups is None:
        table = replace(table, groups=groups_of_copies(table.features, table.clicked))
    notes = list(table.notes)
    earlier = _predecessor(folder, options) if folder else None
    if options.threshold is None and earlier and chosen_by_user(earlier) is not None:
        options = replace(options, threshold=chosen_by_user(earlier))
        notes.append(
            f"The threshold {figure(earlier.threshold)} carries over from {earlier.version}."
        )
    nullable = [*inputs.empty_cells(table), *(earlier.nullable if earlier else ())]
    options = replace(options, keep_nullable=nullable)
    if options.negative_sample_rate < 1:
        table = replace(table, chances=np.where(table.clicked, 1, options.negative_sample_rate))
    split = split_rows(table, options)
    name = printable(file.name.encode(errors="surrogateescape").decode(errors="replace"))
    inputs.check_features(features, table.take(split.train))
    recipe = Recipe(
        partial(learn, options=options), _record(options, table, split), name, file.checksum()
    )
    recipe = replace(recipe, notes=on_columns)
    fitted = fit_model(table, split, options, recipe, progress)
    previous = _current_on(table, split, fitted.tested, folder, earlier)
    progress("Saving", None)
    if folder:
        card, objection = publish(fitted, folder, partial(_objection, promote), version)
    else:
        card, objection = fitted.card("unsaved"), None
    if earlier and figure(earlier.threshold) != figure(card.threshold):
        notes.append(
            f"The threshold moves from {figure(earlier.threshold)} in {earlier.version} "
            f"to {figure(card.threshold)}."
        )
    return Trained(card, objection, notes, partial(fitted.report, card), previous)


def _read(
    file: Table, options: TrainingOptions, skip_bad_rows: bool, progress: Progress
) -> tuple[list[FeatureSpec], Dataset, list[str]]:
    """The features that are named, or else the default pair, or else those that adclick chooses.

    With them come the table, and notes for the card on which columns were taken and left.
    """
    read = partial(
        read_table,
        file,
        target=options.target,
        impressions=options.impressions,
        spend=options.spend,
        find_spend=True,
        time_column=options.time_column,
        group=options.group,
        find_group=True,
        skip_bad_rows=skip_bad_rows,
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


def _current_on(
    table: Dataset, split: Split, tested: Tested, folder: ModelFolder | None, earlier: Card | None
) -> Rival | None:
    rows = table.take(split.test) if len(split.test) else table
    if not (folder and earlier and earlier.version == folder.current()):
        return None
    if len(rows) != len(tested.holdout.clicked):  # too few for cross-validation
        return None
    return rival_on(rows, earlier, tested.holdout, tested.evaluation)


def _predecessor(folder: ModelFolder, options: TrainingOptions) -> Card | None:
    """The model of the same features and target: the current one, or else the newest."""
    wanted = contract(options.features, options.target)
    cards = map(folder.readable_card, [None, *reversed(folder.versions())])
    return next((card for card in cards if card and card.contract == wanted), None)


def _objection(promote: bool, new: Card, current: Card | None) -> str | None:
    if not promote:
        return f"{option('no_promote')} was given"
    if current is None:
        return None
    if new.contract != current.contract:
        return f"it would break the callers of {current.version}, which {_difference(current, new)}"
    if new.evaluation.verdict.result != "better":
        return "it is not shown to be better than the click rate"
    return None


def _difference(current: Card, new: Card) -> str:
    def inputs(features: list[Feature]) -> str:
        return ", ".join(sorted(f"{feature.name} ({feature.kind})" for feature in features))

    if inputs(current.features) != inputs(new.features):
        return f"takes other features: {inputs(current.features)}"
    if column_key(current.target.column) != column_key(new.target.column):
        return f"predicts another target, {quoted(current.target.column)}"
    return "counts another value of the target as a click"
