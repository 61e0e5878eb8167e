"""Choosing the features, where the user names none and the table lacks the default pair."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from adclick.errors import DataError, option
from adclick.model.arrays import Bools, Floats
from adclick.model.inputs import (
    DEFAULT_FEATURES,
    RESERVED_NAMES,
    FeatureSpec,
    Kind,
    Target,
    as_options,
)
from adclick.model.names import snake_case
from adclick.options import TrainingOptions
from adclick.tables.blocks import Block, Faults, Source
from adclick.tables.columns.known_names import is_spend
from adclick.tables.columns.numbers import decide_decimal
from adclick.tables.columns.outcome import OutcomeColumn, read_counts
from adclick.tables.formats.engine import Engine, Fetched
from adclick.tables.header import Wanted, exported_places, find_columns, header_without_copies
from adclick.tables.preview import Preview
from adclick.tables.sampling import Budget
from adclick.tables.source import Table
from adclick.tables.totals import without_double_counts
from adclick.text import listed, quoted, unused_name
from adclick.training.columns.kinds import MEASURES, Usable, judge, kind_of_numbers, repeats
from adclick.training.columns.leaks import find_leaks
from adclick.training.recipe import target_of

_SAMPLE_ROWS, _SAMPLE_CELLS = 200_000, 2_000_000
_KINDS = {"numeric": "numbers", "categorical": "categories"}


def choose_columns(table: Table, options: TrainingOptions) -> tuple[list[FeatureSpec], list[str]]:
    """Returns the features, and notes on what was taken and left, then on how to change that."""
    judged = judge_columns(table, options)
    features: list[FeatureSpec] = []
    left = defaultdict(list)
    for column, found in judged.items():
        if isinstance(found, str):
            left[found].append(column)
        else:
            name = feature_name(column, [feature.name for feature in features])
            features.append(FeatureSpec(name=name, column=column, kind=found.kind))
    reasons = "; ".join(f"{listed(columns, 8)} ({why})" for why, columns in left.items())
    if not features:
        raise DataError(
            f"No column is left to learn from{reasons and ': '}{reasons}.\n"
            f"Name some with {option('features')} and {option('categorical')}."
        )
    # Numbers come first, as they do when the options name the features.
    features.sort(key=lambda feature: feature.kind != "numeric")
    *notes, how_to_change = _notes(features, reasons)
    if options.impressions:
        notes += _on_single_rows(features, judged)
    return features, [*notes, how_to_change]


def judge_columns(table: Table, options: TrainingOptions) -> dict[str, Usable | str]:
    """Judges each column that the options give no role: it is usable, or gets a reason why not."""
    target = target_of(options)
    others = filter(None, [options.impressions, options.spend, options.time_column, options.group])
    wanted = list(map(Wanted, [target.column, *others]))
    source = table.open(wanted)
    header = [name.strip() for name in header_without_copies(source)]
    outcome, *named = find_columns(
        header,
        [*wanted, *map(Wanted, options.exclude or ())],
        f"The outcome's column is named with {option('target')}.",
    )
    counts = [outcome, named[0]] if options.impressions else []
    decimal = table.decimal or decide_decimal(source, counts, counts)
    if isinstance(source, Engine):
        source = Fetched(source, range(len(header)), None, Budget(_sample_rows(source)))
    source = without_double_counts(source, counts, decimal)
    if not (sample := _sample(source)):
        raise DataError(f"{table.name} has a header but no rows.")
    impressions = None
    if counts:
        clicks, impressions = (_counts(sample, place, decimal) for place in counts)
        clicks, usable = np.minimum(clicks, impressions), impressions > 0
    else:
        clicks, usable = _clicks(source, sample, outcome, target)
    if usable.any():
        parts = np.split(usable, np.cumsum([len(block.lines) for block in sample]))
        sample = [
            block.where(rows) for block, rows in zip(sample, parts, strict=False) if rows.any()
        ]
        clicks, impressions = clicks[usable], None if impressions is None else impressions[usable]
    else:  # Reading the table will say why no row is of use.
        impressions = None

    return _sifted(_judged(header, sample, [outcome, *named], impressions), clicks, impressions)


def feature_name(column: str, taken: Sequence[str]) -> str:
    """Returns the name that callers will use for a column, avoiding those that are `taken`."""
    return unused_name(snake_case(column) or "feature", [*RESERVED_NAMES, *taken])


def _sample_rows(source: Source) -> int:
    return min(_SAMPLE_ROWS, _SAMPLE_CELLS // len(source.header))


def _sample(source: Source) -> list[Block]:
    """Returns random rows from all over the table, since it may be sorted."""
    wanted = _sample_rows(source)
    generator, share, sample = np.random.default_rng(0), 0.0, []
    for block in source.blocks(range(len(source.header))):
        share = share or wanted * block.share_read / len(block.lines)
        rows = ~np.isin(block.lines, [*block.totals, *block.misshapen])
        if (rows := rows & (generator.random(len(rows)) < share)).any():
            sample.append(block.where(rows))
    return sample


def _clicks(
    source: Source, sample: Sequence[Block], place: int, target: Target
) -> tuple[Floats, Bools]:
    """Returns the clicks of a sample of visitors, and which of its rows have an outcome."""
    column = OutcomeColumn(target, place, source.header, Faults(source.locate))
    for block in sample:
        column.add(block)
    lines = np.concatenate([block.lines for block in sample])
    outcomes = column.read(lines, notes=[])
    return outcomes.clicked.astype(float), outcomes.labelled


def _counts(sample: Sequence[Block], place: int, decimal: str) -> Floats:
    """Returns the sample's counts, with 0 for a blank or a fault. The full read reports faults."""
    counts = np.concatenate([read_counts(block, place, "", decimal) for block in sample])
    return np.where(np.isnan(counts), 0, counts)


def _judged(
    header: list[str], sample: Sequence[Block], skipped: Sequence[int], impressions: Floats | None
) -> dict[str, Usable | str]:
    """Judges each column by its own name and cells: it is usable, or gets a reason why not."""
    judged: dict[str, Usable | str] = {}
    exported, repeats_of = exported_places(header), Counter(header)
    for place, column in enumerate(header):
        if place in skipped or not column:
            continue
        if place in exported:
            judged[column] = "added by export"
        elif repeats_of[column] > 1:
            judged[column] = "a name that several columns have"
        else:
            judged[column] = judge(column, [block.columns[place] for block in sample], impressions)
    return judged


def _sifted(
    judged: Mapping[str, Usable | str], clicks: Floats, impressions: Floats | None
) -> dict[str, Usable | str]:
    """Returns the judged columns, with a reason in place of each leak, measure and repeat."""
    usable = {column: found for column, found in judged.items() if isinstance(found, Usable)}
    leaks = find_leaks({name: found.values for name, found in usable.items()}, clicks, impressions)
    reasons, kept = {}, {}
    for column, found in usable.items():
        kind: Kind | None = found.kind
        if kind == "numeric":
            kind = kind_of_numbers(column, found.values, clicks, impressions)
        if kind is None:
            reasons[column] = MEASURES
        elif column in leaks:
            reasons[column] = f"gives the outcome away: it {leaks[column]}"
        else:
            kept[column] = replace(found, kind=kind)
    reasons |= {column: f"the same as {quoted(other)}" for column, other in repeats(kept).items()}
    return {**judged, **kept, **reasons}


def _on_single_rows(features: list[FeatureSpec], judged: Mapping[str, Usable | str]) -> list[str]:
    """Returns a note for each category with one row a level, as its test makes a model look bad."""
    return [
        f"Each {quoted(feature.column)} has one row, so the test shows only how well a new one is "
        "predicted. The saved model has learned them all: to rank them, predict on this table."
        for feature in features
        if isinstance(found := judged[feature.column], Usable)
        and feature.kind == "categorical"
        and found.levels.is_unique
    ]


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


_BESIDE_THE_PAIR = "usable, but time on site and salary are the default pair"


@dataclass(frozen=True)
class Proposal:
    # Each column that has no other role: its kind as a feature, or None where it is left out.
    kinds: dict[str, Kind | None] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)
    # The names of the default features, by their columns.
    names: dict[str, str] = field(default_factory=dict)
    # The column that would be found as the spend, by its name.
    spend: str | None = None

    def keywords(self, kinds: Mapping[str, str | None]) -> dict[str, list[str]]:
        """Returns the keywords of `train` for a person's choice, or none if it is the proposal."""
        if kinds == self.kinds:
            return {}
        keywords: dict[str, list[str]] = {"features": [], "categorical": []}
        taken = list(self.names.values())
        for column, kind in kinds.items():
            if kind:
                taken.append(name := self.names.get(column) or feature_name(column, taken))
                keyword = "features" if kind == "numeric" else "categorical"
                keywords[keyword].append(f"{name}={column}")
        return keywords


def propose(table: Table, top: Preview, options: TrainingOptions) -> Proposal:
    """Returns what `train` would do with each column, where no feature is named."""
    pair = {top.find(one.column, one.name) or "": one.name for one in DEFAULT_FEATURES}
    names = {} if "" in pair else pair
    kinds: dict[str, Kind | None] = {}
    reasons = {}
    for column, found in judge_columns(table, options).items():
        if column in names:
            kinds[column] = "numeric"
        elif isinstance(found, str):
            kinds[column], reasons[column] = None, found
        elif names:
            kinds[column], reasons[column] = None, _BESIDE_THE_PAIR
        else:
            kinds[column] = found.kind
    spends = list(filter(is_spend, top.header)) if options.impressions else []
    return Proposal(kinds, reasons, names, spends[0] if len(spends) == 1 else None)
