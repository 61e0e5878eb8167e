"""`adclick train`: from a file to a saved version."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

from adclick.ingest.source import Progress, TableFile, no_progress
from adclick.ingest.table import read_table
from adclick.model.inputs import Feature, column_key
from adclick.registry.card import Card, contract
from adclick.registry.folder import ModelFolder
from adclick.text import figure, listed, printable, quoted
from adclick.training.copies import groups_of_copies
from adclick.training.fit import fit_model
from adclick.training.options import TrainingOptions
from adclick.training.publish import Published, publish
from adclick.training.split import split_rows
from adclick.training.threshold import chosen_by_user


@dataclass(frozen=True)
class Trained:
    published: Published
    # Of the file and the earlier model. They quote cells, so the card does not keep them.
    notes: list[str]


def train(
    file: TableFile,
    options: TrainingOptions,
    folder: ModelFolder,
    *,
    skip_bad_rows: bool = False,
    promote: bool = True,
    version: str | None = None,
    progress: Progress = no_progress,
) -> Trained:
    table = read_table(
        file,
        options.features,
        options.target,
        time_column=options.time_column,
        group=options.group,
        find_group=True,
        skip_bad_rows=skip_bad_rows,
        progress=progress,
    )
    if table.groups is None:
        table = replace(table, groups=groups_of_copies(table.features, table.clicked))
    notes = list(table.notes)
    earlier = _predecessor(folder, options)
    if options.threshold is None and earlier and chosen_by_user(earlier) is not None:
        options = replace(options, threshold=chosen_by_user(earlier))
        notes.append(
            f"The threshold {figure(earlier.threshold)} carries over from {earlier.version}."
        )
    if earlier:
        options = replace(options, keep_nullable=earlier.nullable)
    split = split_rows(table, options)
    name = printable(file.name.encode(errors="surrogateescape").decode(errors="replace"))
    with ThreadPoolExecutor() as pool:
        digest = pool.submit(file.checksum)
        fitted = fit_model(table, split, options, name, digest.result, progress)
    if earlier and figure(earlier.threshold) != figure(fitted.card.threshold):
        notes.append(
            f"The threshold moves from {figure(earlier.threshold)} in {earlier.version} "
            f"to {figure(fitted.card.threshold)}."
        )
    progress("Saving", None)
    return Trained(
        publish(fitted, folder, partial(_objection, fitted.card, promote), version), notes
    )


def _predecessor(folder: ModelFolder, options: TrainingOptions) -> Card | None:
    """The model of the same features and target: the current one, or else the newest."""
    wanted = contract(options.features, options.target)
    cards = map(folder.readable_card, [None, *reversed(folder.versions())])
    return next((card for card in cards if card and card.contract == wanted), None)


def _objection(new: Card, promote: bool, current: Card | None) -> str | None:
    if not promote:
        return "--no-promote was given"
    if current is None:
        return None
    if suspects := new.evaluation.verdict.suspects:
        return f"it rests on {listed(list(suspects))}, which gives the outcome away"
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
