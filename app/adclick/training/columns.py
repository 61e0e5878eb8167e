"""Choosing the features, where the user names none and the table lacks the default pair."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from adclick.errors import DataError, option
from adclick.ingest.blocks import Block, Source
from adclick.ingest.faults import Faults
from adclick.ingest.header import Wanted, exported_places, find_columns
from adclick.ingest.kinds import Usable, judge
from adclick.ingest.labels import OutcomeColumn
from adclick.ingest.source import Table
from adclick.model.arrays import Bools
from adclick.model.inputs import RESERVED_NAMES, FeatureSpec, as_options
from adclick.model.names import snake_case
from adclick.text import listed, unused_name
from adclick.training.leaks import how_it_leaks
from adclick.training.options import TrainingOptions

_SAMPLE_ROWS, _SAMPLE_CELLS = 200_000, 2_000_000
_KINDS = {"numeric": "numbers", "categorical": "categories"}


def choose_columns(table: Table, options: TrainingOptions) -> tuple[list[FeatureSpec], list[str]]:
    """The features, and notes on what was taken and left."""
    others = filter(None, [options.impressions, options.spend, options.time_column, options.group])
    wanted = list(map(Wanted, [options.target.column, *others]))
    source = table.open(wanted)
    outcome, *named = find_columns(
        source.header,
        [*wanted, *map(Wanted, options.exclude)],
        f"The outcome's column is named with {option('target')}.",
    )
    if not (sample := _sample(source)):
        raise DataError(f"{table.name} has a header but no rows.")
    clicks = None if options.impressions else _clicks(source, sample, outcome, options)
    header = [name.strip() for name in source.header]
    features: list[FeatureSpec] = []
    left = defaultdict(list)
    for place, column in enumerate(header):
        if place in (outcome, *named) or not column:
            continue
        found = judge(column, [block.columns[place] for block in sample])
        if place in exported_places(header):
            left["added by export"].append(column)
        elif isinstance(found, str):
            left[found].append(column)
        elif why := _objection(found, clicks, header.count(column)):
            left[why].append(column)
        else:
            taken = [*RESERVED_NAMES, *(feature.name for feature in features)]
            name = unused_name(snake_case(column) or "feature", taken)
            features.append(FeatureSpec(name=name, column=column, kind=found.kind))
    reasons = "; ".join(f"{listed(columns, 8)} ({why})" for why, columns in left.items())
    if not features:
        raise DataError(
            f"No column is left to learn from{reasons and ': '}{reasons}.\n"
            f"Name some with {option('features')} and {option('categorical')}."
        )
    features.sort(key=lambda feature: feature.kind != "numeric")  # as the options would have them
    return features, _notes(features, reasons)


def _sample(source: Source) -> list[Block]:
    """From all over the table, which may be sorted."""
    wanted = min(_SAMPLE_ROWS, _SAMPLE_CELLS / len(source.header))
    generator, share, sample = np.random.default_rng(0), 0.0, []
    for block in source.blocks(range(len(source.header))):
        share = share or wanted * block.share_read / len(block.lines)
        rows = ~np.isin(block.lines, [*block.totals, *block.misshapen])
        if (rows := rows & (generator.random(len(rows)) < share)).any():
            sample.append(block.where(rows))
    return sample


def _clicks(
    source: Source, sample: Sequence[Block], place: int, options: TrainingOptions
) -> tuple[Bools, Bools]:
    outcomes = OutcomeColumn(options.target, place, source.header)
    for block in sample:
        outcomes.add(block)
    lines = np.concatenate([block.lines for block in sample])
    return outcomes.read(lines, Faults(source.locate), [])


def _objection(column: Usable, clicks: tuple[Bools, Bools] | None, namesakes: int) -> str | None:
    if namesakes > 1:
        return "a name that several columns have"
    if clicks is None:
        return "numbers, which may follow from the clicks" if column.kind == "numeric" else None
    clicked, labelled = clicks
    how = how_it_leaks(column.values[labelled], clicked[labelled])
    return how and f"gives the outcome away: it {how}"


def _notes(features: list[FeatureSpec], reasons: str) -> list[str]:
    taken = [
        f"{listed(columns, 8)} as {word}"
        for kind, word in _KINDS.items()
        if (columns := [feature.column for feature in features if feature.kind == kind])
    ]
    same = as_options(features)
    return [
        f"Took {'; '.join(taken)}.",
        *([f"Left out {reasons}."] if reasons else []),
        f"Leave out more with {option('exclude')}. The same choice, spelled out: {same}",
    ]
